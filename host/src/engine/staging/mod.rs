//! Large copies of ordinary host memory, moved in pieces through pinned memory by several threads.
//!
//! A staged copy begins once its dependencies are done and ends within the call, so its pieces need
//! no place in the user's queue. It takes the lanes that are free, each a thread's part with a queue of
//! its own, or waits a while for some. If
//! none come, or there is no pinned memory, it is left to the driver.

mod bounce;
mod memory;
mod pipeline;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Condvar;
use smallvec::SmallVec;
use strandline_core::driver::Priority;
use strandline_core::staging::{Demand, Direction, Limits, MIN_COPY_BYTES, Plan, TooManyThreads};

pub(crate) use bounce::Bounced;
pub(crate) use memory::{host_address, host_vec};

use crate::base::locks::{Mutex, rank};
use crate::base::shared::Shared;
use crate::base::workers::{self, Scratch};
use crate::engine::queue::RawQueue;
use crate::{Deadline, Device, Error, ErrorKind, MemoryKind, Result, Transfer};
use pipeline::Pipeline;

/// The longest wait for other copies' lanes. Taking turns is far faster than the driver's copy,
/// but a stuck or endless run of copies must not hold up this one.
const PATIENCE: Duration = Duration::from_millis(500);

/// One device's limits and lanes. It owns nothing until the first staged copy.
pub(crate) struct Staging {
    lanes: Mutex<Lanes, { rank::STAGING }>,
    returned: Condvar,
    callbacks: Shared<()>,
    epoch: Instant,
}

impl Default for Staging {
    fn default() -> Self {
        let (lanes, returned) = Default::default();
        Self { lanes, returned, callbacks: Shared::new(()), epoch: Instant::now() }
    }
}

impl Staging {
    /// What a callback owns until it has run: it may write the source of a later copy.
    pub(crate) fn callback_token(&self) -> Shared<()> {
        self.callbacks.clone()
    }

    /// Whether any callback is still to end. If none is, all that they wrote can be seen.
    #[inline]
    pub(crate) fn has_callbacks(&self) -> bool {
        self.callbacks.owners() > 1
    }
}

#[derive(Default)]
struct Lanes {
    /// `None` until the user sets them.
    limits: Option<Limits>,
    idle: Vec<RawQueue>,
    busy: u32,
    demand: Demand,
}

impl Lanes {
    fn limits(&self) -> Limits {
        self.limits.unwrap_or_else(|| Limits::for_cores(workers::cores()))
    }

    /// Ends the idle lanes that the limits have no room for.
    fn shed(&mut self, device: &Device) {
        let room = self.limits().usable_threads().saturating_sub(self.busy) as usize;
        self.idle.drain(room.min(self.idle.len())..).for_each(|queue| queue.release(device, None));
    }
}

/// The lanes of one copy, which go back when it ends.
struct Lease<'a> {
    device: &'a Device,
    plan: Plan,
    /// Each is made when it is first needed, and is out of its slot while in use.
    lanes: SmallVec<[Mutex<Option<RawQueue>>; 16]>,
}

impl<'a> Lease<'a> {
    fn new(device: &'a Device, transfer: &Transfer, deadline: Deadline) -> Option<Self> {
        let patience = Instant::now() + PATIENCE;
        let until = deadline.0.map_or(patience, |instant| instant.min(patience));
        let mut all = device.staging().lanes.lock();
        let others_are_in_the_way = |all: &mut Lanes| {
            let plan = |busy| Plan::new(transfer, all.limits(), busy);
            plan(all.busy).is_none() && plan(0).is_some()
        };
        device.staging().returned.wait_while_until(&mut all.raw, others_are_in_the_way, until);
        let plan = Plan::new(transfer, all.limits(), all.busy)?;
        all.busy += plan.threads();
        let count = plan.threads() as usize;
        let reused = count.min(all.idle.len());
        let mut lanes: SmallVec<_> =
            all.idle.drain(..reused).map(|it| Mutex::new(Some(it))).collect();
        lanes.resize_with(count, Mutex::default);
        Some(Self { device, plan, lanes })
    }

    /// Runs `work` for each lane, given its number and the place for its queue, on this thread and
    /// the free workers. Any one lane would do the whole copy if the others never came.
    fn run(&self, work: impl Fn(u32, &mut Option<RawQueue>) + Sync) {
        if let Err(error) = workers::start(self.lanes.len()) {
            log::debug!("a copy has fewer threads: {error}");
        }
        let panicked = AtomicBool::new(false);
        let each = |number: u64| {
            let slot = &self.lanes[number as usize];
            let mut queue = slot.lock().take();
            let ran = catch_unwind(AssertUnwindSafe(|| work(number as u32, &mut queue)));
            panicked.fetch_or(ran.is_err(), Relaxed);
            *slot.lock() = queue;
        };
        workers::share(
            self.lanes.len() as u64,
            Priority::Normal,
            &mut Scratch::none(),
            &|run, _| {
                run.for_each(each);
                true
            },
        );
        assert!(!panicked.load(Relaxed), "a back end panicked in a staged copy");
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut all = self.device.staging().lanes.lock();
        all.busy -= self.plan.threads();
        all.idle.extend(self.lanes.drain(..).filter_map(Mutex::into_inner));
        all.shed(self.device);
        self.device.staging().returned.notify_all();
    }
}

impl Device {
    /// What this device's large copies of ordinary host memory may use.
    pub fn staging_limits(&self) -> Limits {
        self.staging().lanes.lock().limits()
    }

    /// Bounds the threads and the pinned memory with which large copies from and to ordinary host
    /// memory are sped up. Copies under way keep what they have. From now on every large copy is
    /// staged, even one that is too small and rare to pay for pinning that memory.
    ///
    /// ```
    /// use strandline::{Device, StagingLimits};
    ///
    /// let device = Device::auto()?;
    /// device.set_staging_limits(StagingLimits::new(2, 8 << 20)?);
    /// assert_eq!(device.staging_limits().threads(), 2);
    /// device.set_staging_limits(StagingLimits::NONE);
    /// # Ok::<(), strandline::Error>(())
    /// ```
    pub fn set_staging_limits(&self, limits: Limits) {
        let mut all = self.staging().lanes.lock();
        all.limits = Some(limits);
        all.shed(self);
    }

    /// Which way `transfer` goes, if it is worth staging. A small one costs one comparison.
    #[inline]
    pub(crate) fn stageable(&self, transfer: &Transfer) -> Option<Direction> {
        (transfer.bytes() >= MIN_COPY_BYTES).then_some(())?;
        let (staging, direction) = (self.staging(), self.backend().staging_direction(transfer)?);
        let (now_ns, mut all) = (staging.epoch.elapsed().as_nanos() as u64, staging.lanes.lock());
        // Counting the cores takes a tenth as long as the least of these copies, so it comes last.
        let widest = Plan::new(transfer, Limits::for_cores(usize::MAX), 0)?;
        let pays = all.limits.is_some() || all.demand.pays(&widest, now_ns);
        (pays && all.limits().usable_threads() > 0).then_some(direction)
    }

    /// Does the whole of a [stageable](Self::stageable) copy, or none of it and returns `false`.
    /// After an error, some of the destination may have been written.
    ///
    /// # Safety
    /// Both sides are valid, the copy's dependencies are done, and nothing else uses them.
    pub(crate) unsafe fn copy_staged(
        &self,
        transfer: &Transfer,
        direction: Direction,
        deadline: Deadline,
    ) -> Result<bool> {
        let Some(lease) = Lease::new(self, transfer, deadline) else { return Ok(false) };
        let plan = &lease.plan;
        let Some(mut pinned) = self.pool(MemoryKind::Pinned).scratch(plan.memory_bytes()) else {
            log::debug!("a copy is not staged, for lack of {} pinned bytes", plan.memory_bytes());
            return self.check().map(|()| false);
        };
        let pipeline = Pipeline::new(self, *plan);
        lease.run(|number, queue| {
            // SAFETY: the caller's promise, and the slots are this lane's alone.
            unsafe { pipeline.work(direction, queue, plan.slots(pinned.address(), number)) }
        });
        // After a failure, pieces may still be on their way.
        pipeline.outcome()?;
        pinned.is_idle = true;
        Ok(true)
    }

    /// Copies within the host, on the staging threads if that is worth it.
    pub(crate) fn copy_on_host(&self, dst: &mut [u8], src: &[u8]) {
        assert_eq!(dst.len(), src.len());
        let [to, from] = [dst.as_mut_ptr().cast_const(), src.as_ptr()].map(host_address);
        let transfer = Transfer::new(to, from, src.len() as u64).ok();
        let large = transfer.filter(|transfer| transfer.bytes() >= MIN_COPY_BYTES);
        let Some(lease) = large.and_then(|large| Lease::new(self, &large, Instant::now().into()))
        else {
            return dst.copy_from_slice(src);
        };
        let pipeline = Pipeline::new(self, lease.plan);
        lease.run(|_, _| {
            // SAFETY: the pieces are of the two slices, and each goes to one thread.
            pipeline.pieces().for_each(|piece| unsafe { memory::copy(&piece) });
        });
    }
}

impl From<TooManyThreads> for Error {
    fn from(error: TooManyThreads) -> Self {
        Self::new(ErrorKind::InvalidValue, error.to_string())
    }
}
