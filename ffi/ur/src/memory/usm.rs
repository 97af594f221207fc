//! USM allocations, made at once or in a queue's order. Host memory is pinned, and shared is managed.

use strandline::{Address, MemoryKind, PoolRef};

use super::hints::ADVICE_FLAGS;
use super::pool::Pool;
use super::{address_of, pointer_to, submit_nothing};
use crate::context::Context;
use crate::device::Device;
use crate::enqueue::Events;
use crate::error::check_flags;
use crate::pointer::chained;
use crate::prelude::*;

/// What the calls that allocate have in common.
struct Request<'a> {
    context: &'a Object<Context>,
    device: &'a Object<Device>,
    pool: Option<&'a Object<Pool>>,
    kind: MemoryKind,
    bytes: usize,
}

impl Request<'_> {
    #[inline]
    fn source(&self) -> Result<&PoolRef> {
        match self.pool {
            Some(pool) => pool.part(self.context, self.device, self.kind),
            None => {
                self.context.index_of(self.device)?;
                Ok(self.device.host()?.pool(self.kind))
            }
        }
    }

    /// The bytes of it that must be set to zero.
    fn zero_bytes(&self) -> u64 {
        if self.pool.is_some_and(|pool| pool.zeroed) { self.bytes as u64 } else { 0 }
    }

    /// Allocates. Programs make images over any USM, so what is large enough is aligned for one.
    #[inline]
    fn place(
        &self,
        pool: &PoolRef,
        align_bytes: u64,
        queue: Option<&strandline::Queue>,
    ) -> Result<Address> {
        /// From here on a request may get a region of its own, which slack for alignment would enlarge.
        const LARGE_BYTES: usize = 1 << 20;
        let allocate = |align_bytes| self.context.allocate(pool, self.bytes, align_bytes, queue);
        let unit = self.device.hardware.textures.as_ref().map_or(1, |it| it.align_bytes);
        let wanted = align_bytes.max(if self.bytes >= unit { unit as u64 } else { 1 });
        if self.bytes < LARGE_BYTES && self.pool.is_none() {
            return allocate(wanted);
        }
        let address = allocate(align_bytes)?;
        if address.0.is_multiple_of(wanted) {
            return Ok(address);
        }
        // A free on a queue never waits. If there is no aligned place, this one serves all but images.
        let Ok(on) = queue.map_or_else(|| self.context.own_queue(self.device), Ok) else {
            return Ok(address);
        };
        let Ok(aligned) = allocate(wanted) else { return Ok(address) };
        // SAFETY: nobody else knows the address.
        if let Err(error) = unsafe { self.context.free(address, Some(on)) } {
            error.report("an allocation");
        }
        Ok(aligned)
    }

    /// Allocates, and hands the address out if `prepare` then succeeds.
    #[inline]
    fn allocate(
        &self,
        align_bytes: u64,
        queue: Option<&strandline::Queue>,
        out: Out<*mut c_void>,
        prepare: impl FnOnce(Address) -> Result,
    ) -> Result {
        out.set(std::ptr::null_mut())?;
        let allocated = self.place(self.source()?, align_bytes, queue);
        // Shared and host memory may exceed the device's, so this is no reason not to try.
        let address = allocated.map_err(|error| {
            let excessive = self.bytes as u64 > self.device.info.memory_bytes;
            if excessive { error.with_code(UR_RESULT_ERROR_INVALID_USM_SIZE) } else { error }
        })?;
        // SAFETY: nobody else knows the address.
        prepare(address).inspect_err(|_| unsafe { self.context.discard(address) })?;
        out.set(pointer_to(address))
    }

    #[inline]
    fn now(&self, desc: In<ur_usm_desc_t>, out: Out<*mut c_void>) -> Result {
        out.check()?;
        let align_bytes = desc.optional().map_or(Ok(1), alignment)?;
        require!(self.bytes > 0, UR_RESULT_ERROR_INVALID_USM_SIZE, "an allocation cannot be empty");
        self.allocate(align_bytes, None, out, |address| match self.zero_bytes() {
            0 => Ok(()),
            // SAFETY: the memory is new.
            bytes => self
                .context
                .run_on(self.device, |next| unsafe { next.fill_raw(address, bytes, &[0]) }),
        })
    }
}

/// Checks a descriptor. All of it but the alignment is hints.
fn alignment(desc: &ur_usm_desc_t) -> Result<u64> {
    check_flags(desc.hints, ADVICE_FLAGS)?;
    // SAFETY: each type names that struct.
    let (host, device): (In<ur_usm_host_desc_t>, In<ur_usm_device_desc_t>) = unsafe {
        (
            chained(desc.pNext, UR_STRUCTURE_TYPE_USM_HOST_DESC),
            chained(desc.pNext, UR_STRUCTURE_TYPE_USM_DEVICE_DESC),
        )
    };
    check_flags(
        host.optional().map_or(0, |given| given.flags),
        UR_USM_HOST_MEM_FLAG_INITIAL_PLACEMENT,
    )?;
    let known = UR_USM_DEVICE_MEM_FLAG_WRITE_COMBINED
        | UR_USM_DEVICE_MEM_FLAG_INITIAL_PLACEMENT
        | UR_USM_DEVICE_MEM_FLAG_DEVICE_READ_ONLY;
    check_flags(device.optional().map_or(0, |given| given.flags), known)?;
    let align = desc.align.max(1);
    require!(
        align.is_power_of_two(),
        UR_RESULT_ERROR_INVALID_VALUE,
        "the alignment {align} is not a power of two"
    );
    Ok(align.into())
}

/// Defines the functions that allocate in a queue's order, whose parameters are the same.
macro_rules! in_order {
    ($($name:ident $kind:ident $command:ident,)*) => {
        entry_points! {$(
            fn $name(
                queue: ur_queue_handle_t, pool: ur_usm_pool_handle_t, bytes: usize,
                properties: In<ur_exp_async_usm_alloc_properties_t>, count: u32,
                list: In<ur_event_handle_t>, out: Out<*mut c_void>, event: Out<ur_event_handle_t>
            ) {
                // SAFETY: `count` is the list's length.
                let enqueue = Enqueue::new(&queue, unsafe { Events::new(count, &list, event) })?;
                let flags = properties.optional().map_or(0, |given| given.flags);
                check_flags(flags, UR_EXP_ASYNC_USM_ALLOC_FLAG_TBD)?;
                allocate_in_order(enqueue, $command, pool, MemoryKind::$kind, bytes, out)
            }
        )*}
    };
}

pub(crate) mod queued {
    use super::*;

    in_order! {
        urEnqueueUSMDeviceAllocExp Device UR_COMMAND_ENQUEUE_USM_DEVICE_ALLOC_EXP,
        urEnqueueUSMSharedAllocExp Managed UR_COMMAND_ENQUEUE_USM_SHARED_ALLOC_EXP,
        urEnqueueUSMHostAllocExp Pinned UR_COMMAND_ENQUEUE_USM_HOST_ALLOC_EXP,
    }
}

fn allocate_in_order(
    enqueue: Enqueue<'_>,
    command: ur_command_t,
    pool: ur_usm_pool_handle_t,
    kind: MemoryKind,
    bytes: usize,
    out: Out<*mut c_void>,
) -> Result {
    let queue = enqueue.queue;
    let request = Request {
        context: &queue.context,
        device: &queue.device,
        pool: pool.optional(),
        kind,
        // No bytes would give null, which SYCL then passes to a free that must refuse it.
        bytes: bytes.max(1),
    };
    request.allocate(1, Some(&queue.host), out, |address| {
        // SAFETY: the memory is for this queue's later commands.
        submit!(enqueue, command, |next| unsafe {
            next.fill_raw(address, request.zero_bytes(), &[0])
        })
    })
}

entry_points! {
    fn urUSMHostAlloc(
        context: ur_context_handle_t, desc: In<ur_usm_desc_t>, pool: ur_usm_pool_handle_t,
        bytes: usize, out: Out<*mut c_void>
    ) {
        let (context, pool) = (context.get()?, pool.optional());
        Request { context, device: context.home(), pool, kind: MemoryKind::Pinned, bytes }.now(desc, out)
    }

    fn urUSMDeviceAlloc(
        context: ur_context_handle_t, device: ur_device_handle_t, desc: In<ur_usm_desc_t>,
        pool: ur_usm_pool_handle_t, bytes: usize, out: Out<*mut c_void>
    ) {
        let (context, device, pool) = (context.get()?, device.get()?, pool.optional());
        Request { context, device, pool, kind: MemoryKind::Device, bytes }.now(desc, out)
    }

    fn urUSMSharedAlloc(
        context: ur_context_handle_t, device: ur_device_handle_t, desc: In<ur_usm_desc_t>,
        pool: ur_usm_pool_handle_t, bytes: usize, out: Out<*mut c_void>
    ) {
        let (context, device, pool) = (context.get()?, device.get()?, pool.optional());
        Request { context, device, pool, kind: MemoryKind::Managed, bytes }.now(desc, out)
    }

    /// Each row is aligned as an image's first must be.
    fn urUSMPitchedAllocExp(
        context: ur_context_handle_t, device: ur_device_handle_t, desc: In<ur_usm_desc_t>,
        pool: ur_usm_pool_handle_t, row_bytes: usize, rows: usize, _element_bytes: usize,
        out: Out<*mut c_void>, pitch: Out<usize>
    ) {
        let (context, device, pool) = (context.get()?, device.get()?, pool.optional());
        pitch.check()?;
        let pitch_bytes = device.hardware.textures.unwrap_or_default().pitch_for(row_bytes);
        let bytes = pitch_bytes.saturating_mul(rows);
        Request { context, device, pool, kind: MemoryKind::Device, bytes }.now(desc, out)?;
        pitch.set(pitch_bytes)
    }

    fn urUSMFree(context: ur_context_handle_t, memory: *mut c_void) {
        // SAFETY: the caller has done with it.
        unsafe { context.get()?.free(address_of(memory)?, None) }
    }

    /// The address tells the pool.
    fn urEnqueueUSMFreeExp(
        queue: ur_queue_handle_t, _pool: ur_usm_pool_handle_t, memory: *mut c_void; events: Events
    ) {
        let (enqueue, address) = (Enqueue::new(&queue, events)?, address_of(memory)?);
        let queue = enqueue.queue;
        let live = queue.context.find(address).is_some_and(|(_, found)| found.address == address);
        require!(live, UR_RESULT_ERROR_INVALID_MEM_OBJECT, "{address:?} is not a live allocation");
        submit_nothing(&enqueue, UR_COMMAND_ENQUEUE_USM_FREE_EXP)?;
        // SAFETY: the queue now has a command that follows the memory's uses.
        unsafe { queue.context.free(address, Some(&queue.host)) }
    }

    fn urUSMGetMemAllocInfo(
        context: ur_context_handle_t, memory: *const c_void, name: ur_usm_alloc_info_t; info: Info
    ) {
        let (context, address) = (context.get()?, address_of(memory)?);
        match (name, context.find_any(address)) {
            (UR_USM_ALLOC_INFO_TYPE, found) => info.value(match found.map(|found| found.1.kind) {
                Some(MemoryKind::Device) => UR_USM_TYPE_DEVICE,
                Some(MemoryKind::Pinned) => UR_USM_TYPE_HOST,
                Some(MemoryKind::Managed) => UR_USM_TYPE_SHARED,
                _ => UR_USM_TYPE_UNKNOWN,
            }),
            (UR_USM_ALLOC_INFO_BASE_PTR, Some((_, found))) => info.value(pointer_to(found.address)),
            (UR_USM_ALLOC_INFO_SIZE, Some((_, found))) => info.value(found.bytes as usize),
            (UR_USM_ALLOC_INFO_DEVICE, Some((device, _))) => info.value(device.handle()),
            (UR_USM_ALLOC_INFO_POOL, Some(_)) => info.value(context.heap.pools.holder(address)),
            (..=UR_USM_ALLOC_INFO_POOL, None) => {
                fail!(UR_RESULT_ERROR_INVALID_VALUE, "{address:?} is in no USM allocation")
            }
            _ => info.unknown(name),
        }
    }
}
