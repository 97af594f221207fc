//! Compares our declarations with NVIDIA's headers.

use super::api::Api;
use super::nvrtc::{self, Nvrtc};
use super::sys::{self, CUhostFn, CUoccupancyB2DSize};
pub(crate) use crate::backends::vendor::abi::{Assertions, Spelled, spell};

spell!(CUhostFn => "void (*)(void *)", CUoccupancyB2DSize => "size_t (*)(int)");

fn compile(assertions: &Assertions) -> Result<(), String> {
    let headers = ["-includecuda.h", "-includecudaTypedefs.h", "-includenvrtc.h", "-includenvml.h"];
    assertions.compile(&nvrtc::toolkit().join("targets/x86_64-linux/include"), &headers)
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn toolkit_headers_agree_with_our_declarations() {
    let mut all = Assertions::default();
    sys::assert_types(&mut all);
    super::texture_sys::assert_types(&mut all);
    super::texture_sys::assert_resources(&mut all);
    nvrtc::assert_types(&mut all);
    Api::assert_functions(&mut all);
    super::tests::assert_declarations(&mut all);
    Nvrtc::assert_functions(&mut all);
    super::sensors::assert_types(&mut all);
    super::sensors::Nvml::assert_functions(&mut all);
    compile(&all).unwrap_or_else(|complaints| panic!("{complaints}"));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn toolkit_headers_of_nvtx_agree_with_our_declarations() {
    let mut all = Assertions::default();
    crate::backends::vendor::nvtx::assert_declarations(&mut all);
    let include = nvrtc::toolkit().join("targets/x86_64-linux/include");
    let compiled = all.compile(&include, &["-includenvtx3/nvToolsExt.h"]);
    compiled.unwrap_or_else(|complaints| panic!("{complaints}"));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn toolkit_headers_refuse_wrong_declarations() {
    let mistakes: [fn(&mut Assertions); 5] = [
        |out| out.constant("CUDA_ERROR_NOT_READY", sys::CUresult(601)),
        |out| out.constant("CU_STREAM_LEGACY", 2),
        |out| out.exported::<sys::CUresult>("cuInit", &[usize::in_c()]),
        |out| out.exported::<sys::CUresult>("cuMemFree", &[u64::in_c()]),
        |out| out.field::<sys::CUDA_MEMCPY2D, usize>("srcY", 0),
    ];
    for mistake in mistakes {
        let mut wrong = Assertions::default();
        mistake(&mut wrong);
        let complaints = compile(&wrong).unwrap_err();
        assert!(complaints.contains("static assertion failed") || complaints.contains("#error"));
    }
}
