//! The memory behind a buffer, and the uses that it must outlive.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use strandline_core::batch::Scope;
use strandline_core::pool::QueueTag;
use strandline_core::{Access, Point};

use super::history::{Histories, History};
use crate::backend::MemoryKind;
use crate::base::locks::rank;
use crate::base::role::in_gpu_callback;
use crate::base::shared::{Shared, Unowned};
use crate::base::spin::SpinLock;
use crate::engine::batch::Exposure;
use crate::engine::device::{CALLBACK_PATIENCE, Points};
use crate::engine::pool::Home;
use crate::engine::texture::Kept;
use crate::{Address, Deadline, Device, PoolRef, Result};
use strandline_core::Claims;

pub(crate) struct Allocation {
    pub(crate) address: Address,
    pub(crate) bytes: u64,
    pub(crate) kind: MemoryKind,
    pub(crate) history: History,
    pub(crate) views: Claims,
    /// The blocking copies and native commands that threads are in the middle of.
    pub(crate) open: Claims,
    /// How many commands on it the courier has yet to submit.
    handed_over: AtomicU32,
    pub(crate) exposure: Exposure,
    /// The newest write that did not block, which other code expects to be over.
    pub(crate) upload: SpinLock<Point, { rank::LEAF }>,
    /// The pool that gets the memory back, if it is a pool's.
    pub(crate) home: Option<Home>,
    /// What keeps other code's memory valid, and the device with it.
    foreign: Option<(Box<dyn Any + Send + Sync>, Device)>,
    /// The buffer of which it is a part, which no command uses any more.
    whole: Option<Owner>,
    /// Kept alive by one of those three.
    pub(crate) device: Unowned<Device>,
}

/// One owner of an allocation. The last gives the memory back, and the record with it.
#[derive(Clone)]
pub(crate) struct Owner(ManuallyDrop<Shared<Allocation>>);

impl Owner {
    #[inline]
    pub(crate) fn new(allocation: Shared<Allocation>) -> Self {
        Self(ManuallyDrop::new(allocation))
    }

    pub(crate) fn into_inner(self) -> Shared<Allocation> {
        // SAFETY: this owner is forgotten.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl Owner {
    /// Parts of it with these sizes, unless it has another owner. It must not be used after that.
    pub(crate) fn parts(&mut self, sizes_bytes: impl Iterator<Item = u64>) -> Option<Vec<Self>> {
        if self.handed_over.load(Acquire) > 0 {
            self.device.courier().catch_up(Deadline::NEVER).ok()?;
        }
        let (mut history, mut address) = (self.0.exclusive()?.history.for_part(), self.address);
        let whole = self.whole.as_ref().unwrap_or(self);
        let part = |bytes| {
            // SAFETY: it is given an owner of the whole, which keeps the device.
            let mut part = unsafe { Allocation::vacant(&self.device, self.kind) };
            (part.address, part.bytes, part.whole) = (address, bytes, Some(whole.clone()));
            (part.history, address) = (history.for_part(), address.offset(bytes));
            part.exposure = Exposure::new(self.exposure.is_set());
            *part.upload.get_mut() = *self.upload.lock();
            Self::new(Shared::new(part))
        };
        Some(sizes_bytes.map(part).collect())
    }
}

impl Deref for Owner {
    type Target = Allocation;

    #[inline]
    fn deref(&self) -> &Allocation {
        &self.0
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        if let Some(last) = unsafe { ManuallyDrop::take(&mut self.0) }.into_last()
            && let Some(remains) = PoolRef::free_buffer(last)
        {
            drop(remains);
        }
    }
}

impl Allocation {
    /// A record with no memory yet.
    ///
    /// # Safety
    /// It is read only while a pool or a foreign owner keeps `device` alive.
    pub(crate) unsafe fn vacant(device: &Device, kind: MemoryKind) -> Self {
        // SAFETY: the caller's promise.
        let device = unsafe { Unowned::new(device) };
        let (history, views, open, handed_over, exposure, upload) = Default::default();
        Self {
            address: Address::NULL,
            kind,
            history,
            views,
            open,
            handed_over,
            bytes: 0,
            exposure,
            upload,
            home: None,
            foreign: None,
            whole: None,
            device,
        }
    }

    pub(crate) fn empty(device: &Device, kind: MemoryKind) -> Self {
        Self::foreign(device, kind, (Address::NULL, 0), Box::new(()))
    }

    pub(crate) fn foreign(
        device: &Device,
        kind: MemoryKind,
        (address, bytes): (Address, u64),
        owner: Box<dyn Any + Send + Sync>,
    ) -> Self {
        // SAFETY: it is given an owner of the device.
        let mut record = unsafe { Self::vacant(device, kind) };
        (record.address, record.foreign) = (address, Some((owner, device.clone())));
        record.bytes = bytes;
        record.exposure = Exposure::new(address != Address::NULL);
        record
    }

    /// Puts its writes behind `point`, at which the memory's last owner has done with it.
    #[inline]
    pub(crate) fn inherit(&mut self, point: Point) {
        self.history.inherit(point);
    }

    /// Gives a vacant record memory that was allocated for the queue of `queue_tag`.
    #[inline]
    pub(crate) fn occupy(&mut self, address: Address, bytes: u64, home: Home, queue_tag: QueueTag) {
        (self.address, self.bytes, self.home) = (address, bytes, Some(home));
        (self.views, self.exposure) = (Claims::default(), Exposure::new(home.exposes()));
        *self.upload.get_mut() = Point::ORIGIN;
        self.history.set_queue_tag(queue_tag);
    }

    /// Makes a freed buffer's record that of a new one, of the same size and queue.
    pub(crate) fn renew(&mut self, queue_tag: QueueTag) {
        let mut uses = Points::new();
        self.history.drain(|point| uses.push(point));
        uses.into_iter().for_each(|point| self.inherit(point));
        self.home
            .into_iter()
            .for_each(|home| self.occupy(self.address, self.bytes, home, queue_tag));
    }

    /// Forgets the uses, leaving their points in `stamp`, and gives their queue if they had only one.
    #[inline]
    pub(crate) fn vacate(&mut self, stamp: &mut Vec<Point>) -> Option<QueueTag> {
        stamp.clear();
        self.history.drain(|point| stamp.push(point))
    }

    /// What tells it from every other that is alive.
    #[inline]
    pub(crate) fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Another owner of it.
    ///
    /// # Safety
    /// It is a buffer's.
    pub(crate) unsafe fn owner(&self) -> Owner {
        // SAFETY: a buffer has its allocation through an `Owner`.
        Owner::new(unsafe { Shared::owner_of(self) })
    }

    /// An access that only orders a command, and so needs no range.
    #[inline]
    pub(crate) fn whole(&self, access: Access) -> BufferUse<'_> {
        BufferUse { allocation: self, address: self.address, bytes: 0, access, overwrites: false }
    }

    /// Says that other code can name the memory from now on.
    #[inline]
    pub(crate) fn expose(&self) {
        if self.exposure.is_due() {
            self.expose_first();
        }
    }

    #[cold]
    fn expose_first(&self) {
        if in_gpu_callback() {
            // SAFETY: only a buffer's address can be asked for.
            let owner = unsafe { self.owner() };
            return self.device.hand_over(move |_| owner.expose());
        }
        // A fault is for the next call to report.
        let _ = self.expose_by(Deadline::NEVER);
    }

    pub(crate) fn expose_by(&self, deadline: Deadline) -> Result {
        let device = &*self.device;
        self.exposure.set(|| {
            if device.batching().0 == Scope::Buffers {
                device.courier().catch_up(deadline)?;
                let uses: Points = self.lock(Access::Write, deadline)?.before().collect();
                device.send_observable(uses, deadline)?;
            }
            let upload = *self.upload.lock();
            device.settle_upload(upload, deadline)
        })
    }

    /// Waits for the commands that an access from the host must follow, and fails if one that was to
    /// write it has. `locked` runs while no other can be submitted.
    pub(crate) fn wait(
        &self,
        access: Access,
        deadline: Deadline,
        locked: impl FnOnce() -> Result,
    ) -> Result {
        let device = &*self.device;
        if self.handed_over.load(Acquire) > 0 {
            device.courier().catch_up(deadline)?;
        }
        // Whoever has the lock may be stuck in the driver, waiting for this callback.
        let is_unbounded = in_gpu_callback() && deadline == Deadline::NEVER;
        let history =
            self.lock(access, if is_unbounded { CALLBACK_PATIENCE.into() } else { deadline })?;
        locked()?;
        let (uses, sources): (Points, Points) =
            (history.before().collect(), history.sources().collect());
        drop(history);
        device.wait_all(&uses, deadline)?;
        device.check()?;
        sources.into_iter().try_for_each(|point| device.outcome(point))
    }

    /// The commands whose results a read would need.
    pub(crate) fn writes(&self, deadline: Deadline) -> Result<Points> {
        Ok(self.lock(Access::Read, deadline)?.sources().collect())
    }

    /// Its history, locked for an access from the host.
    fn lock(&self, access: Access, deadline: Deadline) -> Result<Histories<'_>> {
        let mut locked = Histories::default();
        locked.lock(std::iter::once(self.whole(access)), 0, deadline).map(|()| locked)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(whole) = &self.whole {
            whole.history.absorb(&mut self.history);
        }
        // A texture waits for all work so far. Were it to wait for its uses first, that would take in later work.
        if let Some((owner, device)) = self.foreign.take_if(|(owner, _)| !owner.is::<Kept>()) {
            let mut uses = Points::new();
            self.history.drain(|point| uses.push(point));
            device.retire_after(uses, owner);
        }
    }
}

/// A command's access to a range of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct BufferUse<'a> {
    pub(crate) allocation: &'a Allocation,
    pub(crate) address: Address,
    pub(crate) bytes: u64,
    pub(crate) access: Access,
    /// Whether it sets every byte of the buffer, and so needs nothing that was there.
    pub(crate) overwrites: bool,
}

impl BufferUse<'_> {
    #[inline]
    pub(crate) fn writing(self) -> Self {
        Self { access: Access::Write, ..self }
    }

    /// Drops the views that were leaked, as a `borrow` of the range shows if that is the whole buffer.
    pub(crate) fn forget_leaked_views(&self, borrow: Access) {
        if self.bytes == self.allocation.bytes {
            self.allocation.views.forget_leaked(borrow);
        }
    }

    /// For a command that sets so many bytes of the range, and reads none.
    #[inline]
    pub(crate) fn setting(self, bytes: u64) -> Self {
        Self { overwrites: bytes == self.allocation.bytes, ..self }
    }
}

/// The buffers of a command. Any iterator serves, but a launch's tuple is walked with no loop.
pub(crate) trait BufferUses<'t>: Clone {
    /// The first answer of `ask`.
    fn first<T>(&self, ask: impl FnMut(BufferUse<'t>) -> Option<T>) -> Option<T>;
}

impl<'t, I: Iterator<Item = BufferUse<'t>> + Clone> BufferUses<'t> for I {
    #[inline]
    fn first<T>(&self, ask: impl FnMut(BufferUse<'t>) -> Option<T>) -> Option<T> {
        self.clone().find_map(ask)
    }
}

/// A [`BufferUse`] that keeps its buffer, for a command that is submitted later.
pub(crate) struct OwnedUse {
    owner: Owner,
    range: (Address, u64),
    access: Access,
    overwrites: bool,
}

impl OwnedUse {
    /// # Safety
    /// `buffer_use` is of a buffer.
    pub(crate) unsafe fn new(buffer_use: BufferUse<'_>) -> Self {
        let BufferUse { allocation, address, bytes, access, overwrites } = buffer_use;
        allocation.handed_over.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        Self { owner: unsafe { allocation.owner() }, range: (address, bytes), access, overwrites }
    }

    pub(crate) fn buffer_use(&self) -> BufferUse<'_> {
        let Self { range: (address, bytes), access, overwrites, .. } = *self;
        BufferUse { allocation: &self.owner, address, bytes, access, overwrites }
    }
}

impl Drop for OwnedUse {
    fn drop(&mut self) {
        self.owner.handed_over.fetch_sub(1, Release);
    }
}
