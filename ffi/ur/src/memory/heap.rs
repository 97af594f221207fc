//! Allocating, finding and freeing within a context, any of whose devices may use any memory.

use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use strandline::memory::{Advice, Location};
use strandline::{
    Address, AllocationInfo, ErrorKind, Event, MemoryKind, PoolRef, QueueFlags, Submit,
};

use super::pool::Pools;
use crate::context::Context;
use crate::device::{Device, open_ones_first};
use crate::prelude::*;

/// A context's part in its memory.
#[derive(Default)]
pub(crate) struct Heap {
    pub(super) pools: Pools,
    /// [`Context::home`], once it has one that is open.
    home: OnceLock<Ref<Device>>,
    /// For the calls that move bytes but name no queue: one for each device, made on first use.
    queues: OnceLock<Vec<OnceLock<strandline::Queue>>>,
    /// The allocations whose advice must not pass to the next owner of their bytes.
    advised: Mutex<HashSet<Address>>,
    has_advised: AtomicBool,
}

impl Context {
    /// Those of its devices that are open, as `strandline` has them.
    pub(super) fn hosts(&self) -> impl Iterator<Item = &strandline::Device> {
        self.devices.iter().filter_map(|device| device.opened())
    }

    /// Opens all its devices that can be, for a setting that one would miss if it were opened later.
    pub(super) fn all_hosts(&self) -> Result<impl Iterator<Item = &strandline::Device>> {
        self.devices.iter().map(|device| device.host()).reduce(Result::or).transpose()?;
        Ok(self.hosts())
    }

    /// The device for calls that name none: the first that is open when one comes, else the first
    /// that opens. If none does it is the first, whose use then says why.
    pub(crate) fn home(&self) -> &Ref<Device> {
        let choose = || {
            let usable = open_ones_first(&self.devices).into_iter().find(|it| it.host().is_ok())?;
            Some(self.heap.home.get_or_init(|| usable.clone()))
        };
        self.heap.home.get().or_else(choose).unwrap_or(&self.devices[0])
    }

    /// Waits for all work on its devices.
    pub(super) fn finish(&self) -> Result {
        Ok(self.hosts().try_for_each(strandline::Device::finish)?)
    }

    /// Its own queue on one of its devices, which has none of the program's work.
    pub(super) fn own_queue(&self, device: &Object<Device>) -> Result<&strandline::Queue> {
        let slots =
            self.heap.queues.get_or_init(|| self.devices.iter().map(|_| OnceLock::new()).collect());
        let slot = &slots[self.index_of(device)?];
        let queue = match slot.get() {
            Some(queue) => queue,
            None => device
                .host()?
                .queue(QueueFlags::OUT_OF_ORDER)
                .map(|queue| slot.get_or_init(|| queue))?,
        };
        Ok(queue)
    }

    /// Runs a command that follows nothing on one of its devices, and waits for it.
    pub(crate) fn run_on(
        &self,
        device: &Object<Device>,
        command: impl FnOnce(Submit<'_, Event>) -> strandline::Result<Event>,
    ) -> Result {
        crate::enqueue::block_on(&command(self.own_queue(device)?.with_event())?)
    }

    /// [`PoolRef::allocate`], with UR's codes.
    #[inline]
    pub(super) fn allocate(
        &self,
        pool: &PoolRef,
        bytes: usize,
        align_bytes: u64,
        queue: Option<&strandline::Queue>,
    ) -> Result<Address> {
        pool.allocate(bytes as u64, align_bytes, queue).map_err(|error| match pool.kind() {
            MemoryKind::Pinned if error.kind() == ErrorKind::OutOfMemory => {
                Error::from(error).with_code(UR_RESULT_ERROR_OUT_OF_HOST_MEMORY)
            }
            _ => error.into(),
        })
    }

    /// The allocation of our own that holds `address`, and its device.
    pub(super) fn find(&self, address: Address) -> Option<(&Ref<Device>, AllocationInfo)> {
        self.devices.iter().find_map(|device| Some((device, device.opened()?.find(address)?)))
    }

    /// As [`find`](Self::find), but also what other libraries have allocated.
    pub(crate) fn find_any(&self, address: Address) -> Option<(&Ref<Device>, AllocationInfo)> {
        self.find(address).or_else(|| {
            let ordinal = strandline::cuda::ordinal_at(self.home().host().ok()?, address)?;
            let device = self.devices.iter().find(|device| device.info.ordinal == ordinal)?;
            Some((device, device.host().ok()?.find_foreign(address)?))
        })
    }

    /// Frees an allocation behind all work so far, or behind that of `queue` if it is on the
    /// memory's device. It waits only if the pool would otherwise keep too much idle.
    ///
    /// # Safety
    /// As for [`PoolRef::free`].
    #[inline]
    pub(super) unsafe fn free(
        &self,
        address: Address,
        queue: Option<&strandline::Queue>,
    ) -> Result {
        if self.heap.has_advised.load(Relaxed) {
            self.forget_advice(address);
        }
        let owner = match &self.devices[..] {
            [only] => only.host()?,
            _ => self.find(address).map_or_else(|| self.home(), |found| found.0).host()?,
        };
        // SAFETY: the caller's promise.
        let freed = unsafe {
            match queue.filter(|queue| queue.device() == owner) {
                Some(queue) => queue.free(address),
                None => owner.free_shared(address, self.hosts()),
            }
        };
        freed.map_err(|error| match error.kind() {
            ErrorKind::InvalidValue => {
                Error::from(error).with_code(UR_RESULT_ERROR_INVALID_MEM_OBJECT)
            }
            _ => error.into(),
        })
    }

    /// [`free`](Self::free) for memory of the adapter's own, whose release has no failure to report.
    ///
    /// # Safety
    /// Nothing will name the memory again.
    pub(super) unsafe fn discard(&self, address: Address) {
        // SAFETY: the caller's promise.
        if let Err(error) = unsafe { self.free(address, None) } {
            error.report("a release");
        }
    }

    pub(super) fn note_advice(&self, address: Address) {
        if let Some((_, found)) = self.find(address)
            && found.kind == MemoryKind::Managed
        {
            self.heap.advised.lock().insert(found.address);
            self.heap.has_advised.store(true, Relaxed);
        }
    }

    #[cold]
    fn forget_advice(&self, address: Address) {
        let advised = self.heap.advised.lock().remove(&address);
        let Some((owner, found)) = advised.then(|| self.find(address)).flatten() else { return };
        let Some(owner) = owner.opened() else { return };
        // Advice is a hint, so a failure to undo it must not stop the free.
        let undo =
            |device: &strandline::Device, advice| _ = device.advise(address, found.bytes, advice);
        undo(owner, Advice::ReadMostly(false));
        undo(owner, Advice::PreferredLocation(None));
        undo(owner, Advice::AccessedBy(Location::Host, false));
        self.hosts().for_each(|device| undo(device, Advice::AccessedBy(Location::Device, false)));
    }
}
