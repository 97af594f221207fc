#!/usr/bin/env bash
# Takes the SYCL adapter as a user does: as a wheel beside Intel's, and as an archive. The GPU is the
# CUDA double, and the build is the debug one, which the other checks have made.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/oneapi.sh
. .ci/oneapi.sh

PROFILE=dev ffi/ur/package/build.sh "$scratch/dist"
use_release "${releases[-1]}"
build_client "$scratch/client" -Wl,-rpath,"$scratch/venv/lib"
unset LD_LIBRARY_PATH "${!UR_ADAPTERS_@}" STRANDLINE_BACKEND
gpu=LD_LIBRARY_PATH=$driver

# says STATUS OUTPUT COMMAND...: the command ends with that status, and its output matches the glob.
says() {
    local wanted_status=$1 wanted=$2 status=0 out
    shift 2
    echo "$*"
    out=$(timeout 60 env "$@" 2>&1) || status=$?
    # shellcheck disable=SC2053
    [[ $status == "$wanted_status" && $out == $wanted ]] || { echo "$out, status $status"; return 1; }
}

venv=$scratch/venv check=$scratch/venv/bin/strandline-sycl-check
python3 -m venv --without-pip "$venv"
pip=(python3 -m pip -q --python "$venv/bin/python")
"${pip[@]}" install --no-index --no-deps "$prefix"/wheels/*lib_ur* "$UR_PACKAGES"/support/wheels/*
before=$(find "$venv" | sort)
passes '' "$gpu" "$scratch/client" no-adapter

"${pip[@]}" install --no-index "$scratch"/dist/*-py3-none-manylinux_2_28_x86_64.whl
passes '' "$gpu" "$scratch/client" gpu 1
says 0 "*adapter: */venv/lib/*GPU: *Test double 0*GPU: *Test double 1" "$gpu" "$check"
says 1 '*passed the adapter over*' "$gpu" ONEAPI_DEVICE_SELECTOR='opencl:*' "$check"
says 1 '*the CPU in the GPUs*' STRANDLINE_BACKEND=cpu "$check"
# The second reason is for a machine that has a driver.
says 1 '*@(libcuda.so.1 could not be loaded|found no device)*has no GPU*' CUDA_VISIBLE_DEVICES= "$check"
"${pip[@]}" uninstall -y strandline-sycl
diff <(echo "$before") <(find "$venv" | sort)

tar -xzf "$scratch"/dist/*.tar.gz -C "$scratch"
files=$(echo "$scratch"/strandline-sycl-*)
grep -A9 '^======== parking_lot v' "$files/LICENSE-THIRD-PARTY" | grep -q 'Apache License'
check=$files/bin/strandline-sycl-check found=UR_ADAPTERS_SEARCH_PATH=$files/lib
says 1 '*there is no loader*' "$check" "$scratch"
says 1 "*wrong place*/venv/lib/libur_adapter_cuda.so.0*UR_ADAPTERS_SEARCH_PATH=*" "$gpu" "$check" "$venv/lib"
echo broken >"$venv/lib/libur_adapter_cuda.so.0"
says 1 '*cannot be loaded*too short*' "$gpu" "$check" "$venv/lib"
for release in "${releases[@]}"; do
    use_release "$release"
    says 0 "*/$release/lib/*Test double 0*" "$found" LD_LIBRARY_PATH="$LD_LIBRARY_PATH:$driver" "$check"
done
use_release $unserved
says 1 '*Those served are*does not know this loader*' "$found" "$check"

# glibc 2.28 itself binds every symbol of both files, and runs the command.
old=$STRANDLINE_TOOLS/glibc-2.28
libraries=$old/x86_64-conda-linux-gnu/sysroot/lib64
old_glibc=("$libraries/ld-2.28.so" --library-path "$libraries:$old/lib")
says 2 'usage: *' LD_BIND_NOW=1 "${old_glibc[@]}" "$check" --help
says 0 "!(*not found*|*undefined*)" LD_{BIND_NOW,WARN,TRACE_LOADED_OBJECTS}=1 "${old_glibc[@]}" "$files"/lib/*
