//! The optional ability to turn other commands into launches, which a chain can take.

use super::backend::{DriverResult, Fill, Launch, RawKernel, RawStream, Transfer};

/// A back end whose kernels can stand in for small fills and copies, and for a library's calls.
/// Its methods come with no lock held, and queue nothing.
pub trait AsLaunches {
    /// Gives `take` one launch that does a fill of device memory, not empty, unless it is too large.
    fn fill_launch(&self, fill: &Fill<'_>, take: &mut dyn FnMut(&Launch<'_>));

    /// The same for a copy within this device's memory.
    fn copy_launch(&self, transfer: &Transfer, take: &mut dyn FnMut(&Launch<'_>));

    /// As [`Graphs::capture`](super::backend::Graphs::capture), for work that will run once.
    fn capture_launches(
        &self,
        work: &mut dyn FnMut(RawStream),
    ) -> DriverResult<Box<dyn CapturedLaunches>>;

    /// What a trace calls a kernel of those launches.
    fn kernel_name(&self, kernel: RawKernel) -> Option<String>;
}

/// What a library has queued in a capture. It is kept until that work has finished.
pub trait CapturedLaunches: Send {
    /// How many launches, one after another, do all of the work. `None` if it has anything else.
    fn count(&self) -> Option<usize>;

    /// One of those launches.
    fn launch(&self, index: usize) -> Launch<'_>;

    /// Queues all of the work, whatever it is.
    fn run(&mut self, stream: RawStream) -> DriverResult;
}
