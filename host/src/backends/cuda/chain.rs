//! The core's [`Chains`] on CUDA: graphs of kernel nodes, which are rewritten.
//!
//! A marker is an event node that all later nodes follow. On a side branch it would be faster, but a
//! low-power event there holds up every other stream. One copy of a chain is enough, as rewriting it
//! does not wait for its launches.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::Cuda;
use super::api::output;
use super::builder::Job;
use super::context::{Context, Current};
use super::graph::{Executable, Graph, Node};
use super::status::{failure, log_failure};
use super::sys::*;
use crate::backend::*;

/// The driver makes a stream for each branch of a graph, and waits for the whole device when it
/// outgrows the room that was made for streams. Past so many on a device, a chain is a line.
const MOST_BRANCHES: usize = 128;

enum Chain {
    Started(Arc<Job>),
    Built(Built),
}

/// A launch that has its own arguments.
struct Setting {
    launch: Launch<'static>,
    args: Vec<u8>,
}

impl Setting {
    fn of(launch: &Launch<'_>) -> Self {
        // With room for most, so that a steady loop does not allocate.
        let mut setting = Self {
            launch: Launch::new(RawKernel(0), [0; 3], [0; 3], &[]),
            args: Vec::with_capacity(128),
        };
        setting.set(launch);
        setting
    }

    #[inline]
    fn set(&mut self, launch: &Launch<'_>) {
        let own = &mut self.launch;
        (own.kernel, own.grid, own.block) = (launch.kernel, launch.grid, launch.block);
        own.local_bytes = launch.local_bytes;
        launch.args.clone_into(&mut self.args);
    }

    #[inline]
    fn is(&self, launch: &Launch<'_>) -> bool {
        let shape = |it: &Launch<'_>| (it.kernel, it.grid, it.block, it.local_bytes);
        shape(&self.launch) == shape(launch) && self.args == launch.args
    }

    fn launch(&self) -> Launch<'_> {
        let mut launch = self.launch;
        launch.args = &self.args;
        launch
    }
}

/// All that it takes to build a chain.
pub(super) struct Plan {
    context: Arc<Context>,
    /// For each step, its launch unless it is a marker, and what it follows.
    steps: Vec<(Option<Setting>, Follows)>,
    /// A stream that never has to wait, on which the chain is made ready for its first launch. One that
    /// is rewritten before that runs slower ever after.
    uploading: Option<RawStream>,
}

pub(super) struct Built {
    executable: Executable,
    /// Each node, and the launch that it has now.
    nodes: Vec<(Node, Option<Setting>)>,
    _taken: Taken,
}

// SAFETY: a graph and its nodes belong to no thread.
unsafe impl Send for Built {}

/// What a chain has besides its graph.
struct Taken {
    context: Arc<Context>,
    branches: usize,
    /// What its event nodes record until they are first rewritten.
    event: Option<RawMarker>,
}

impl Taken {
    fn event(&mut self, cuda: &Current<'_>) -> DriverResult<RawMarker> {
        // SAFETY: the call only writes its output.
        let create = || output(|out| unsafe { cuda.cuEventCreate(out, CU_EVENT_DISABLE_TIMING) });
        let event = self.event.map_or_else(|| create().map(|it| RawMarker(it as u64)), Ok)?;
        Ok(*self.event.insert(event))
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.context.branches.fetch_sub(self.branches, Relaxed);
        if let Some(event) = self.event {
            // SAFETY: the event is ours, and its graph has gone.
            let destroy = |cuda: Current<'_>| unsafe { cuda.cuEventDestroy_v2(event.0 as CUevent) };
            log_failure(self.context.enter().and_then(destroy));
        }
    }
}

impl Plan {
    fn new(cuda: &Cuda, steps: Steps<'_>) -> Self {
        log::debug!(target: "strandline::batch", "building a chain of {} steps", steps.len());
        let setting =
            |step| if let Step::Launch(it) = step { Some(Setting::of(&it)) } else { None };
        let steps = steps.clone().map(setting).zip(steps.edges()).collect();
        Self { context: Arc::clone(&cuda.context), steps, uploading: cuda.freeing }
    }

    /// How many more steps than one can run at a time.
    fn branches(&self) -> usize {
        let (mut levels, mut widths) = (Vec::<usize>::new(), vec![0; self.steps.len()]);
        for (at, (_, follows)) in self.steps.iter().enumerate() {
            levels.push(follows.map(|back| levels[at - back] + 1).max().unwrap_or(0));
            widths[levels[at]] += 1;
        }
        widths.into_iter().max().map_or(0, |width| width - 1)
    }

    pub(super) fn build(&self) -> DriverResult<Built> {
        let (context, wanted) = (Arc::clone(&self.context), self.branches());
        let take = |taken| Some(taken + wanted).filter(|&all| all <= MOST_BRANCHES);
        let branches = context.branches.fetch_update(Relaxed, Relaxed, take).map_or(0, |_| wanted);
        let mut taken = Taken { context, branches, event: None };
        let cuda = self.context.enter()?;
        let mut graph = Graph::new(&self.context, &cuda)?;
        let mut nodes: Vec<(Node, _)> = Vec::with_capacity(self.steps.len());
        for (setting, follows) in &self.steps {
            let after: SmallVec<[Node; 8]> = match branches {
                0 => nodes.last().map(|last| last.0).into_iter().collect(),
                _ => follows.map(|back| nodes[nodes.len() - back].0).collect(),
            };
            let node = match setting {
                Some(setting) => graph.add_kernel(&cuda, &after, &setting.launch())?,
                None => graph.add_record(&cuda, &after, taken.event(&cuda)?)?,
            };
            nodes.push((node, setting.as_ref().map(|it| Setting::of(&it.launch()))));
        }
        let mut executable = graph.instantiate(&cuda)?;
        self.uploading.map(|stream| executable.upload(&cuda, stream)).transpose()?;
        Ok(Built { executable, nodes, _taken: taken })
    }
}

impl Chains for Cuda {
    fn tuning(&self) -> Tuning {
        Tuning::default()
    }

    fn build_chain(&self, steps: Steps<'_>) -> DriverResult<RawChain> {
        Plan::new(self, steps).build().map(|built| boxed(Chain::Built(built)))
    }

    fn start_chain(&self, steps: Steps<'_>) -> DriverResult<RawChain> {
        Ok(boxed(Chain::Started(self.builder.start(Plan::new(self, steps)))))
    }

    fn is_built(&self, chain: RawChain) -> DriverResult<bool> {
        // SAFETY: a lane passes only its own live chains, one call at a time.
        let chain = unsafe { &mut *pointer(chain) };
        if let Chain::Started(job) = chain {
            let Some(outcome) = job.take() else { return Ok(false) };
            *chain = Chain::Built(outcome?);
        }
        Ok(true)
    }

    fn send_chain(&self, chain: RawChain, stream: RawStream, steps: Steps<'_>) -> DriverResult {
        // SAFETY: as above.
        let Chain::Built(Built { executable, nodes, .. }) = (unsafe { &mut *pointer(chain) })
        else {
            return Err(failure(CUDA_ERROR_INVALID_VALUE, "cuGraphLaunch"));
        };
        let cuda = self.context.enter()?;
        for ((node, setting), step) in nodes.iter_mut().zip(steps) {
            match (step, setting) {
                (Step::Launch(launch), Some(setting)) if setting.is(&launch) => {}
                (Step::Launch(launch), setting) => {
                    executable.set_kernel(&cuda, *node, &launch)?;
                    setting.iter_mut().for_each(|setting| setting.set(&launch));
                }
                (Step::Record(mark), _) => executable.set_record(&cuda, *node, mark.marker)?,
            }
        }
        executable.launch(&cuda, stream)
    }

    fn destroy_chain(&self, chain: RawChain) {
        // SAFETY: it came from a box, and its lane has done with it.
        if let Chain::Started(job) = *unsafe { Box::from_raw(pointer(chain)) } {
            job.cancel();
        }
    }
}

fn boxed(chain: Chain) -> RawChain {
    RawChain(Box::into_raw(Box::new(chain)).expose_provenance() as u64)
}

fn pointer(chain: RawChain) -> *mut Chain {
    std::ptr::with_exposed_provenance_mut(chain.0 as usize)
}
