//! Devices and contexts.

use super::*;
use crate::context::urContextSetExtendedDeleter;
use crate::device::*;

fn text(rig: &Rig, name: ur_device_info_t) -> String {
    let bytes: usize = made!(urDeviceGetInfo(rig.device, name, 0usize, NO_DATA));
    let mut text = vec![1u8; bytes];
    ok!(urDeviceGetInfo(rig.device, name, bytes, text.as_mut_ptr().cast::<c_void>(), Out::NULL));
    std::ffi::CString::from_vec_with_nul(text).unwrap().into_string().unwrap()
}

#[test]
fn a_gpu_is_described_in_the_terms_that_sycl_reads() {
    let rig = Rig::cuda();
    assert_eq!(text(&rig, UR_DEVICE_INFO_BACKEND_RUNTIME_VERSION), "9.0");
    assert_eq!(text(&rig, UR_DEVICE_INFO_DRIVER_VERSION), "CUDA 12.9");
    assert_eq!(text(&rig, UR_DEVICE_INFO_PCI_ADDRESS), "0000:3b:00.0");
    assert_eq!(query!([u8; 16], urDeviceGetInfo(rig.device, UR_DEVICE_INFO_UUID)), [0xd0; 16]);
    let wide = |name: u32| query!(u64, urDeviceGetInfo(rig.device, name));
    assert_eq!(wide(UR_DEVICE_INFO_MAX_MEMORY_BANDWIDTH), 3_352_320_000_000);
    assert_eq!(wide(UR_DEVICE_INFO_LOCAL_MEM_SIZE), 48 << 10);
    assert!(query!(bool, urDeviceGetInfo(rig.device, UR_DEVICE_INFO_LOW_POWER_EVENTS_SUPPORT_EXP)));
}

#[test]
fn the_queue_flags_that_are_claimed_are_those_that_are_honoured() {
    each_back_end(|rig| {
        let claimed = query!(u32, urDeviceGetInfo(rig.device, UR_DEVICE_INFO_QUEUE_PROPERTIES));
        for flag in strandline::QueueFlags::all() {
            assert_eq!(claimed & flag.bits() != 0, rig.host().queue(flag).is_ok(), "{flag:?}");
        }
    });
}

#[test]
fn what_is_unsupported_is_not_claimed() {
    each_back_end(|rig| {
        for (name, function) in [
            (UR_DEVICE_INFO_IMAGE_SUPPORT, "urMemImageCreate"),
            (UR_DEVICE_INFO_BINDLESS_IMAGES_SUPPORT_EXP, "urBindlessImagesImageAllocateExp"),
            (
                UR_DEVICE_INFO_EXTERNAL_MEMORY_IMPORT_SUPPORT_EXP,
                "urBindlessImagesMapExternalArrayExp",
            ),
            (UR_DEVICE_INFO_IPC_MEMORY_SUPPORT_EXP, "urIPCGetMemHandleExp"),
            (UR_DEVICE_INFO_GRAPH_RECORD_AND_REPLAY_SUPPORT_EXP, "urGraphCreateExp"),
        ] {
            let claimed = query!(bool, urDeviceGetInfo(rig.device, name));
            let is_served = crate::boundary::serves(function) && rig.double.is_some();
            assert_eq!(claimed, is_served, "{function}");
        }
    });
}

#[test]
fn a_query_that_is_refused_writes_nothing() {
    let rig = Rig::cpu();
    let mut value = [7u8; 8];
    let place = value.as_mut_ptr().cast::<c_void>();
    for (device, name, room, place, code) in [
        (rig.device, UR_DEVICE_INFO_TYPE, 3usize, place, UR_RESULT_ERROR_INVALID_SIZE),
        (rig.device, UR_DEVICE_INFO_TYPE, 4, NO_DATA, UR_RESULT_ERROR_INVALID_NULL_POINTER),
        (rig.device, UR_DEVICE_INFO_TYPE, 0, NO_DATA, UR_RESULT_ERROR_INVALID_NULL_POINTER),
        (rig.device, UR_DEVICE_INFO_LUID, 8, place, UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION),
        (rig.device, 0x7fff_ffff, 8, place, UR_RESULT_ERROR_INVALID_ENUMERATION),
        (Handle::NULL, UR_DEVICE_INFO_TYPE, 4, place, UR_RESULT_ERROR_INVALID_NULL_HANDLE),
    ] {
        assert_eq!(call!(urDeviceGetInfo(device, name, room, place, Out::NULL)), code);
    }
    assert_eq!(value, [7; 8]);
}

#[test]
fn a_gpu_chooses_the_nvptx_binary() {
    let binaries = [c"spir64", c"nvptx64"].map(|target| ur_device_binary_t {
        stype: 0,
        pNext: std::ptr::null(),
        pDeviceTargetSpec: target.as_ptr().into(),
    });
    let rig = Rig::cuda();
    let chosen: u32 = made!(urDeviceSelectBinary(rig.device, binaries.as_ptr(), 2u32));
    assert_eq!(chosen, 1);
    let code = call!(urDeviceSelectBinary(rig.device, binaries.as_ptr(), 1u32, &mut 0));
    assert_eq!(code, UR_RESULT_ERROR_INVALID_BINARY);
}

#[test]
fn a_deleter_runs_when_the_last_user_of_its_context_goes() {
    let (rig, calls) = (Rig::cpu(), AtomicU32::new(0));
    let context: ur_context_handle_t = made!(urContextCreate(1u32, &rig.device, In::NULL));
    ok!(urContextSetExtendedDeleter(context, COUNT, data(&calls)));
    let queue: ur_queue_handle_t = made!(urQueueCreate(context, rig.device, In::NULL));
    ok!(urContextRelease(context));
    assert_eq!(calls.load(SeqCst), 0);
    ok!(urQueueRelease(queue));
    assert_eq!(calls.load(SeqCst), 1);
}
