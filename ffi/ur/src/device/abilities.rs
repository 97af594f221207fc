//! What a device can do. Where an ability is a function of ours, the answer asks whether we have it.

use super::Device;
use crate::boundary::serves;
use crate::info::Info;
use crate::prelude::*;

/// The body of `urDeviceGetInfo`, for the queries that are about abilities.
pub(super) fn answer(device: &Device, name: ur_device_info_t, info: Info) -> Result {
    if let Some(able) = yes_or_no(device, name) {
        return info.value(able);
    }
    if let Some(flags) = flags(device, name) {
        return info.value(flags);
    }
    if let Some(answer) = crate::image::abilities::Answer::to(device, name) {
        return answer.give(info);
    }
    match name {
        // The rest of the core queries are optional.
        ..=UR_DEVICE_INFO_MAX_LANES_PER_HW_THREAD => info.unsupported(name),
        _ => info.unknown(name),
    }
}

fn yes_or_no(device: &Device, name: ur_device_info_t) -> Option<bool> {
    let (cuda, hardware) = (device.is_cuda(), &device.hardware);
    let at_least = |major| hardware.compute_capability >= Some((major, 0));
    Some(match name {
        UR_DEVICE_INFO_AVAILABLE
        | UR_DEVICE_INFO_PREFERRED_INTEROP_USER_SYNC
        | UR_DEVICE_INFO_ATOMIC_64
        | UR_DEVICE_INFO_LOW_POWER_EVENTS_SUPPORT_EXP
        | UR_DEVICE_INFO_USE_NATIVE_ASSERT => true,
        UR_DEVICE_INFO_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS => at_least(7),
        UR_DEVICE_INFO_ASYNC_BARRIER | UR_DEVICE_INFO_BFLOAT16_CONVERSIONS_NATIVE => at_least(8),

        UR_DEVICE_INFO_COMPILER_AVAILABLE => cuda && serves("urProgramCompile"),
        UR_DEVICE_INFO_LINKER_AVAILABLE => cuda && serves("urProgramLink"),
        UR_DEVICE_INFO_MULTI_DEVICE_COMPILE_SUPPORT_EXP => cuda && serves("urProgramBuildExp"),
        UR_DEVICE_INFO_GLOBAL_VARIABLE_SUPPORT => {
            cuda && serves("urEnqueueDeviceGlobalVariableRead")
        }
        UR_DEVICE_INFO_COMMAND_BUFFER_SUPPORT_EXP => serves("urCommandBufferCreateExp"),
        UR_DEVICE_INFO_VIRTUAL_MEMORY_SUPPORT => {
            hardware.virtual_memory && serves("urVirtualMemMap")
        }
        UR_DEVICE_INFO_USM_POOL_SUPPORT => serves("urUSMPoolCreate"),
        UR_DEVICE_INFO_ASYNC_USM_ALLOCATIONS_SUPPORT_EXP => serves("urEnqueueUSMDeviceAllocExp"),
        UR_DEVICE_INFO_USM_P2P_SUPPORT_EXP => cuda && serves("urUsmP2PEnablePeerAccessExp"),
        UR_DEVICE_INFO_USM_CONTEXT_MEMCPY_SUPPORT_EXP => serves("urUSMContextMemcpyExp"),
        UR_DEVICE_INFO_USM_HOST_ALLOC_REGISTER_SUPPORT_EXP => serves("urUSMHostAllocRegisterExp"),
        UR_DEVICE_INFO_TIMESTAMP_RECORDING_SUPPORT_EXP => serves("urEnqueueTimestampRecordingExp"),
        UR_DEVICE_INFO_ENQUEUE_NATIVE_COMMAND_SUPPORT_EXP => serves("urEnqueueNativeCommandExp"),
        UR_DEVICE_INFO_DEVICE_WAIT_SUPPORT_EXP => serves("urDeviceWaitExp"),

        // SYCL catches nothing that a task throws in `urEnqueueHostTaskExp`, and UR has no way to hand
        // an exception back. On SYCL's own threads it reaches the queue's handler.
        UR_DEVICE_INFO_ENQUEUE_HOST_TASK_SUPPORT_EXP => false,
        UR_DEVICE_INFO_COMMAND_BUFFER_EVENT_SUPPORT_EXP => {
            serves("urCommandBufferUpdateSignalEventExp")
        }
        UR_DEVICE_INFO_COMMAND_BUFFER_SUBGRAPH_SUPPORT_EXP => {
            cuda && serves("urCommandBufferAppendNativeCommandExp")
        }

        UR_DEVICE_INFO_EXTERNAL_MEMORY_IMPORT_SUPPORT_EXP
        | UR_DEVICE_INFO_EXTERNAL_SEMAPHORE_IMPORT_SUPPORT_EXP
        | UR_DEVICE_INFO_MEMORY_EXPORT_EXPORTABLE_DEVICE_MEM_EXP
        | UR_DEVICE_INFO_IPC_MEMORY_SUPPORT_EXP
        | UR_DEVICE_INFO_IPC_PHYSICAL_MEMORY_SUPPORT_EXP
        | UR_DEVICE_INFO_IPC_EVENT_SUPPORT_EXP
        | UR_DEVICE_INFO_REUSABLE_EVENTS_SUPPORT_EXP
        | UR_DEVICE_INFO_PER_EVENT_PROFILING_SUPPORT_EXP
        | UR_DEVICE_INFO_GRAPH_RECORD_AND_REPLAY_SUPPORT_EXP
        | UR_DEVICE_INFO_CLOCK_SUB_GROUP_SUPPORT_EXP..=UR_DEVICE_INFO_CLOCK_DEVICE_SUPPORT_EXP
        | UR_DEVICE_INFO_KERNEL_SET_SPECIALIZATION_CONSTANTS
        | UR_DEVICE_INFO_PROGRAM_SET_SPECIALIZATION_CONSTANTS
        | UR_DEVICE_INFO_DYNAMIC_LINK_SUPPORT_EXP
        | UR_DEVICE_INFO_BUILD_ON_SUBDEVICE
        | UR_DEVICE_INFO_HOST_PIPE_READ_WRITE_SUPPORT
        | UR_DEVICE_INFO_MEM_CHANNEL_SUPPORT
        | UR_DEVICE_INFO_ESIMD_SUPPORT => false,
        _ => return None,
    })
}

pub(super) fn when(condition: bool, flags: u32) -> u32 {
    if condition { flags } else { 0 }
}

fn flags(device: &Device, name: ur_device_info_t) -> Option<u32> {
    const IEEE_754: u32 = UR_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_NEAREST
        | UR_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_ZERO
        | UR_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_INF
        | UR_DEVICE_FP_CAPABILITY_FLAG_INF_NAN
        | UR_DEVICE_FP_CAPABILITY_FLAG_DENORM
        | UR_DEVICE_FP_CAPABILITY_FLAG_FMA;
    const ACCESS: u32 = UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_ACCESS;
    const ATOMIC: u32 = UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_ATOMIC_ACCESS;
    const CONCURRENT: u32 = UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_CONCURRENT_ACCESS;
    const BOTH: u32 = UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_ATOMIC_CONCURRENT_ACCESS;

    let hardware = &device.hardware;
    // PTX has scoped atomics from compute capability 6, and its memory model from 7.
    let at_least = |major| hardware.compute_capability.is_none_or(|has| has >= (major, 0));
    let ordered = UR_MEMORY_ORDER_CAPABILITY_FLAG_ACQUIRE
        | UR_MEMORY_ORDER_CAPABILITY_FLAG_RELEASE
        | UR_MEMORY_ORDER_CAPABILITY_FLAG_ACQ_REL;
    let orders = UR_MEMORY_ORDER_CAPABILITY_FLAG_RELAXED
        | ordered
        | when(at_least(7), UR_MEMORY_ORDER_CAPABILITY_FLAG_SEQ_CST);
    let scopes = UR_MEMORY_SCOPE_CAPABILITY_FLAG_WORK_ITEM
        | UR_MEMORY_SCOPE_CAPABILITY_FLAG_SUB_GROUP
        | UR_MEMORY_SCOPE_CAPABILITY_FLAG_WORK_GROUP
        | UR_MEMORY_SCOPE_CAPABILITY_FLAG_DEVICE;
    let managed = ACCESS | ATOMIC | when(device.info.concurrent_managed_access, CONCURRENT | BOTH);
    let on_host = ACCESS | CONCURRENT | when(hardware.host_atomics, ATOMIC | BOTH);

    Some(match name {
        UR_DEVICE_INFO_SINGLE_FP_CONFIG => {
            IEEE_754 | UR_DEVICE_FP_CAPABILITY_FLAG_CORRECTLY_ROUNDED_DIVIDE_SQRT
        }
        UR_DEVICE_INFO_HALF_FP_CONFIG | UR_DEVICE_INFO_DOUBLE_FP_CONFIG => IEEE_754,
        UR_DEVICE_INFO_EXECUTION_CAPABILITIES => UR_DEVICE_EXEC_CAPABILITY_FLAG_KERNEL,
        UR_DEVICE_INFO_ATOMIC_MEMORY_ORDER_CAPABILITIES
        | UR_DEVICE_INFO_ATOMIC_FENCE_ORDER_CAPABILITIES => orders,
        UR_DEVICE_INFO_ATOMIC_MEMORY_SCOPE_CAPABILITIES => {
            scopes | when(at_least(6), UR_MEMORY_SCOPE_CAPABILITY_FLAG_SYSTEM)
        }
        UR_DEVICE_INFO_ATOMIC_FENCE_SCOPE_CAPABILITIES => {
            scopes | UR_MEMORY_SCOPE_CAPABILITY_FLAG_SYSTEM
        }
        UR_DEVICE_INFO_USM_DEVICE_SUPPORT => ACCESS | ATOMIC | CONCURRENT | BOTH,
        UR_DEVICE_INFO_USM_HOST_SUPPORT => on_host,
        UR_DEVICE_INFO_USM_SINGLE_SHARED_SUPPORT | UR_DEVICE_INFO_USM_CROSS_SHARED_SUPPORT => {
            managed
        }
        UR_DEVICE_INFO_USM_SYSTEM_SHARED_SUPPORT => when(hardware.pageable_access, on_host),
        UR_DEVICE_INFO_KERNEL_LAUNCH_CAPABILITIES => {
            UR_KERNEL_LAUNCH_PROPERTIES_FLAG_WORK_GROUP_MEMORY
                | when(
                    hardware.compute_capability >= Some((9, 0)),
                    UR_KERNEL_LAUNCH_PROPERTIES_FLAG_OPPORTUNISTIC_QUEUE_SERIALIZE,
                )
                | when(hardware.cooperative_launch, UR_KERNEL_LAUNCH_PROPERTIES_FLAG_COOPERATIVE)
                | when(hardware.cluster_launch, UR_KERNEL_LAUNCH_PROPERTIES_FLAG_CLUSTER_DIMENSION)
        }
        UR_DEVICE_INFO_COMMAND_BUFFER_UPDATE_CAPABILITIES_EXP => when(
            serves("urCommandBufferUpdateKernelLaunchExp"),
            UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_KERNEL_ARGUMENTS
                | UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_LOCAL_WORK_SIZE
                | UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_GLOBAL_WORK_SIZE
                | UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_GLOBAL_WORK_OFFSET
                | UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_KERNEL_HANDLE
                | UR_DEVICE_COMMAND_BUFFER_UPDATE_CAPABILITY_FLAG_EVENTS,
        ),
        UR_DEVICE_INFO_2D_BLOCK_ARRAY_CAPABILITIES_EXP => 0,
        _ => return None,
    })
}
