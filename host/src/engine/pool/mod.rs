//! Memory pools: the core's allocator, the driver's, or a user's, behind one interface.
//!
//! A pool's lock guards only its state. It is never held across a driver call or a user's code, and
//! only a stash's is taken under it.

mod attributes;
mod create;
mod explicit;
mod external;
mod gauge;
mod idle;
mod registry;
mod resource;
mod room;
mod scratch;
mod search;
mod stash;
mod state;
mod tracked;

use std::fmt;
use std::sync::Arc;

use strandline_core::pool::{Accept, Request};

pub(crate) use registry::{Pools, Retiring};
pub use resource::MemoryResource;
pub(crate) use room::Awaiting;
pub(crate) use tracked::Home;

use crate::backend::NativePool;
use crate::base::locks::rank;
use crate::base::shared::Unowned;
use crate::base::spin::{SpinGuard, SpinLock};
use crate::hal::ALIGN_BYTES;
use crate::{Device, Error, ErrorKind, MemoryKind, PoolAttribute, PoolOptions, Queue, Result};
use stash::Stashes;
use state::PoolState;

type Lock<T> = SpinLock<T, { rank::POOL }>;
type Guard<'a, T> = SpinGuard<'a, T, { rank::POOL }>;

/// A pool of one kind of memory on one device. `&PoolRef` is the borrowed form: a [`Pool`](crate::Pool) and a
/// [`SharedPool`](crate::SharedPool) dereference to it, so all three have its methods.
///
/// ```
/// use strandline::{Buffer, Device, MemoryKind, Pool, PoolAttribute, PoolOptions, QueueFlags};
///
/// let device = Device::auto()?;
/// let queue = device.queue(QueueFlags::empty())?;
/// let pool = Pool::new(&device, PoolOptions::new(MemoryKind::Device).max_bytes(64 << 20))?;
/// let buffer = Buffer::<f32>::zeroed_in(&queue, &pool, 1000)?;
/// assert_eq!(pool.attribute(PoolAttribute::UsedBytes)?, 4000);
///
/// drop(pool);
/// assert_eq!(queue.to_vec(&buffer)?, [0.0; 1000]);
/// # Ok::<(), strandline::Error>(())
/// ```
pub struct PoolRef {
    /// Kept alive by the state while anything can reach the pool, or else by the borrower.
    device: Unowned<Device>,
    kind: MemoryKind,
    engine: Engine,
    state: Lock<PoolState>,
    stashes: Stashes,
}

/// Who decides which bytes an allocation gets.
#[derive(Clone)]
enum Engine {
    Ours,
    Native(Arc<dyn NativePool>),
    Resource(Arc<dyn MemoryResource>),
}

impl PoolRef {
    /// Its device.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its kind of memory.
    #[inline]
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    pub(crate) fn native(&self) -> Option<&dyn NativePool> {
        match &self.engine {
            Engine::Native(native) => Some(&**native),
            _ => None,
        }
    }

    /// Whether allocations come from the core's allocator just now.
    #[inline]
    fn uses_blocks(&self) -> bool {
        matches!(self.engine, Engine::Ours) && !self.device.pools().is_direct()
    }

    /// The checks that every allocation starts with, and what it then asks of the core.
    #[inline]
    fn request(&self, bytes: u64, align_bytes: u64, queue: Option<&Queue>) -> Result<Request> {
        self.check_queue(queue)?;
        self.device.check_reported()?;
        Ok(Request::new(bytes, self.accept(queue)).aligned(align_bytes))
    }

    /// Only a queue's commands can be put behind a last use: the host's accesses cannot.
    #[inline]
    fn accept(&self, queue: Option<&Queue>) -> Accept {
        match queue {
            Some(queue) if self.kind == MemoryKind::Device => {
                let queue_tag = queue.raw().queue_tag;
                if queue.raw().is_in_order() {
                    Accept::InOrder(queue_tag)
                } else {
                    Accept::Unordered(queue_tag)
                }
            }
            _ => Accept::Finished,
        }
    }

    #[inline]
    fn check_queue(&self, queue: Option<&Queue>) -> Result {
        #[cold]
        fn refuse(pool: &PoolRef, queue: &Queue) -> Error {
            let message =
                format!("{pool} is used on a queue of another device, {}", queue.device());
            Error::new(ErrorKind::InvalidValue, message)
        }
        match queue {
            Some(queue) if self.device != *queue.device() => Err(refuse(self, queue)),
            _ => Ok(()),
        }
    }
}

/// Pools are equal if they are the same pool.
impl PartialEq for PoolRef {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for PoolRef {}

impl std::hash::Hash for PoolRef {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl fmt::Display for PoolRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let engine = match self.engine {
            Engine::Ours => "pool",
            Engine::Native(_) => "native pool",
            Engine::Resource(_) => "resource",
        };
        write!(f, "a {engine} of {:?} memory on {}", self.kind, self.device())
    }
}

impl fmt::Debug for PoolRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({self})")
    }
}
