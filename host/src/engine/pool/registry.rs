//! All the pools of one device: its defaults, and what they do for each other when memory is short.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use smallvec::SmallVec;

use super::gauge::{Gauge, List};
use super::idle::Idling;
use super::{Engine, PoolAttribute, PoolOptions, PoolRef};
use crate::backend::Backend;
use crate::base::locks::Mutex;
use crate::base::settings;
use crate::base::shared::Shared;
use crate::engine::device::Points;
use crate::{Device, MemoryKind};

const DIRECT_VARIABLE: &str = "STRANDLINE_DIRECT_ALLOCATION";

pub(crate) struct Pools {
    defaults: [OnceLock<Shared<PoolRef>>; 3],
    /// The same pools, for a [`Gauge`].
    listed_defaults: List,
    /// The pools that users made, oldest first, until they close.
    made: List,
    direct: AtomicBool,
    /// Whether the device is never closed, so that allocations need not be counted for its sake.
    stays_open: AtomicBool,
    /// Whether any pool has ever had a release threshold.
    has_threshold: AtomicBool,
    /// How many pieces of memory have left their pool and not yet reached the driver.
    pub(super) retiring: AtomicUsize,
    /// The other devices whose work holds up a free, once for each such free.
    pub(super) awaited: Mutex<Vec<Device>>,
    pub(super) idling: Idling,
}

impl Pools {
    pub(crate) fn new() -> Self {
        let direct = settings::text(DIRECT_VARIABLE);
        Self {
            defaults: Default::default(),
            listed_defaults: List::default(),
            made: List::default(),
            direct: AtomicBool::new(settings::switch(&direct).unwrap_or(!direct.is_empty())),
            stays_open: AtomicBool::new(false),
            has_threshold: AtomicBool::new(false),
            retiring: AtomicUsize::new(0),
            awaited: Mutex::default(),
            idling: Idling::default(),
        }
    }

    #[inline]
    pub(super) fn is_direct(&self) -> bool {
        self.direct.load(Ordering::Relaxed)
    }

    pub(crate) fn gauge(&self) -> Gauge {
        Gauge { defaults: self.listed_defaults.clone(), made: self.made.clone() }
    }

    pub(crate) fn note_stays_open(&self) {
        self.stays_open.store(true, Ordering::Relaxed);
    }

    pub(super) fn note_threshold(&self, bytes: u64) {
        self.has_threshold.fetch_or(bytes != u64::MAX, Ordering::Relaxed);
    }

    pub(super) fn add(&self, pool: Shared<PoolRef>) {
        self.made.lock().push(pool);
    }

    /// Takes a pool off the list, unless it is a default one.
    pub(super) fn remove(&self, pool: &PoolRef) -> Option<(Shared<PoolRef>, Retiring)> {
        if self.defaults().any(|default| default == pool) {
            return None;
        }
        let mut made = self.made.lock();
        let at = made.iter().position(|listed| **listed == *pool)?;
        Some((made.remove(at), Retiring::new(pool.device())))
    }

    fn defaults(&self) -> impl Iterator<Item = &PoolRef> {
        self.defaults.iter().filter_map(|pool| pool.get().map(|pool| &**pool))
    }

    /// The first answer of `ask`, which is called with no lock held. Newer pools come first, since
    /// a resource may hand out memory of an older one.
    pub(crate) fn find_map<T>(&self, ask: impl FnMut(&PoolRef) -> Option<T>) -> Option<T> {
        let made: SmallVec<[_; 8]> = self.made.lock().iter().rev().cloned().collect();
        made.iter().map(|pool| &**pool).chain(self.defaults()).find_map(ask)
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&PoolRef)) {
        self.find_map(|pool| {
            visit(pool);
            None::<()>
        });
    }

    /// The device memory that pools hold but do not use, and would give up if it were needed.
    pub(crate) fn cached_bytes(&self) -> u64 {
        let mut bytes = 0;
        self.for_each(|pool| {
            if pool.kind == MemoryKind::Device && !pool.state().blocks.settings().fixed {
                let read = |attribute| pool.attribute(attribute).unwrap_or(0);
                let reserved_bytes = read(PoolAttribute::ReservedBytes);
                bytes += reserved_bytes.saturating_sub(read(PoolAttribute::UsedBytes));
            }
        });
        bytes
    }

    /// Gives back the default pools' memory, for a device that is closing and has no work left.
    pub(crate) fn close(&self, backend: &dyn Backend) {
        for pool in self.defaults() {
            let regions = pool.state().take_regions();
            for region in regions {
                backend.release(pool.kind, region.address, region.bytes);
            }
        }
    }
}

/// Counts memory as retiring until it has been given back. Make it under the lock that takes the
/// memory out of sight, so that a thread that needs room finds either the memory or the count.
pub(crate) struct Retiring(Device);

impl Retiring {
    pub(crate) fn new(device: &Device) -> Self {
        device.pools().retiring.fetch_add(1, Ordering::Relaxed);
        Self(device.clone())
    }
}

impl Drop for Retiring {
    fn drop(&mut self) {
        self.0.pools().retiring.fetch_sub(1, Ordering::Release);
    }
}

impl Device {
    /// The default pool of a kind of memory, from which ordinary buffers come. It is on our engine,
    /// starts empty and gives back what it does not need.
    #[inline]
    pub fn pool(&self, kind: MemoryKind) -> &PoolRef {
        let pools = self.pools();
        let [device, pinned, managed] = &pools.defaults;
        let slot = match kind {
            MemoryKind::Pinned => pinned,
            MemoryKind::Managed => managed,
            _ => device,
        };
        slot.get_or_init(|| {
            let kept = pools.stays_open.load(Ordering::Relaxed);
            let pool = PoolRef::new(self, PoolOptions::new(kind), Engine::Ours, kept);
            let mut pool = pool.expect("the default options are valid");
            // A stashed buffer counts as live, and would keep a private device open.
            pool.stashes.are_allowed = kept && kind == MemoryKind::Device;
            let pool = Shared::new(pool);
            pools.listed_defaults.lock().push(pool.clone());
            pool
        })
    }

    /// Makes every later allocation on our engine one of the driver's own, so that a memory checker
    /// such as `compute-sanitizer` sees its bounds; or ends that. `STRANDLINE_DIRECT_ALLOCATION=1`
    /// starts every device so.
    pub fn set_direct_allocation(&self, direct: bool) {
        self.pools().direct.store(direct, Ordering::Relaxed);
    }

    /// Applies the release thresholds, as the host has just waited for a queue or the device.
    #[inline]
    pub(crate) fn shed_after_finish(&self) {
        if self.pools().has_threshold.load(Ordering::Relaxed) {
            self.pools().for_each(PoolRef::release_excess);
        }
        self.shed_after_wait();
    }

    /// Drops `memory` after its `uses`, or after all work so far if they are not known.
    pub(super) fn retire_memory(&self, uses: Option<Points>, memory: impl Send + 'static) {
        let counted = (memory, Retiring::new(self));
        match uses {
            Some(uses) => self.retire_after(uses, counted),
            None => self.retire(counted),
        }
    }
}
