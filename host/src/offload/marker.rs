//! Markers. An event of liboffload is recorded once, when it is made, and has no time.

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use super::gpu::{Gpu, Turn};
use super::sys::*;
use crate::backend::{DriverResult, MarkerSpec, RawMarker, RawStream};
use crate::vendor::{log_failure, output};

/// Its methods that take the library are called in the quick turn, which guards its event.
#[derive(Default)]
pub(super) struct Marker {
    /// That of the newest recording, or null.
    event: AtomicPtr<ol_event_impl_t>,
    /// For a timed marker, when a host function just before its event ran.
    reached_ns: Option<Arc<AtomicU64>>,
}

pub(super) fn now_ns() -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_nanos() as u64
}

/// # Safety
/// `time` is a counted reference to an `AtomicU64`, which this takes.
unsafe extern "C" fn note_time(time: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { Arc::from_raw(time.cast::<AtomicU64>()) }.fetch_max(now_ns(), Relaxed);
}

impl Marker {
    pub(super) fn create(spec: MarkerSpec) -> RawMarker {
        let marker =
            Self { event: AtomicPtr::default(), reached_ns: spec.timed.then(Arc::default) };
        RawMarker(Box::into_raw(Box::new(marker)) as u64)
    }

    /// # Safety
    /// `raw` is from [`create`](Self::create), and is not [taken](Self::take) while this is used.
    #[inline]
    pub(super) unsafe fn of<'a>(raw: RawMarker) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*(raw.0 as *const Self) }
    }

    /// # Safety
    /// `raw` is from [`create`](Self::create), and is not used again.
    pub(super) unsafe fn take(raw: RawMarker) -> Self {
        // SAFETY: the caller's promise.
        *unsafe { Box::from_raw(raw.0 as *mut Self) }
    }

    pub(super) fn record(&self, api: &Api, stream: RawStream) -> DriverResult {
        let queue = stream.0 as ol_queue_handle_t;
        if let Some(time) = &self.reached_ns {
            let time = Arc::into_raw(Arc::clone(time));
            // SAFETY: the function gets the reference, unless it is refused. A fault leaks it.
            unsafe {
                api.olLaunchHostFunction(queue, note_time, time as _)
                    .inspect_err(|_| drop(Arc::from_raw(time)))?;
            }
        }
        // SAFETY: queues are never destroyed.
        let event = output(|out| unsafe { api.olCreateEvent(queue, out) })?;
        self.replace_event(api, event);
        Ok(())
    }

    pub(super) fn destroy(self, gpu: &Gpu) {
        log_failure(gpu.call(Turn::Quick, |api| {
            self.replace_event(api, std::ptr::null_mut());
            Ok(())
        }));
    }

    /// Destroys its event, and keeps `event` in its place.
    fn replace_event(&self, api: &Api, event: ol_event_handle_t) {
        let old = self.event.swap(event, Relaxed);
        if !old.is_null() {
            // SAFETY: it is ours, and nothing waits for it.
            log_failure(unsafe { api.olDestroyEvent(old) });
        }
    }

    pub(super) fn hold(&self, api: &Api, stream: RawStream) -> DriverResult {
        let mut event = self.event.load(Relaxed);
        // SAFETY: the event is live, or null and refused.
        unsafe { api.olWaitEvents(stream.0 as _, &raw mut event, 1) }
    }

    pub(super) fn is_reached(&self, api: &Api) -> DriverResult<bool> {
        let event = self.event.load(Relaxed);
        // SAFETY: as above, and the answer is a `bool`.
        answer(|n, out| unsafe { api.olGetEventInfo(event, OL_EVENT_INFO_IS_COMPLETE, n, out) })
    }

    pub(super) fn reached_ns(&self) -> u64 {
        self.reached_ns.as_ref().map_or(0, |time| time.load(Relaxed))
    }
}
