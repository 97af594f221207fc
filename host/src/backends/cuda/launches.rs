//! Fills, copies and libraries' calls as plain launches, which a chain can take.
//!
//! A library's launches are read out of a capture. Only what a launch can express is taken: kernels in
//! one line, with no clusters and none cooperative. A priority or a hint for the cache is left behind.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};

use smallvec::{SmallVec, smallvec};

use super::api::output;
use super::context::Current;
use super::graph::{Executable, Graph};
use super::status::{failure, is};
use super::sys::*;
use super::{Cuda, Helpers};
use crate::backend::*;

/// The most kernels that are read out of one capture.
const MOST_KERNELS: usize = 16;

/// A launch, and its arguments.
type Read = (Launch<'static>, Vec<u8>);

struct LibraryWork {
    launches: Option<SmallVec<[Read; 2]>>,
    /// A library may tie what its kernels use to the life of the graph.
    graph: Option<Graph>,
    executable: Option<Executable>,
}

// SAFETY: a graph belongs to no thread.
unsafe impl Send for LibraryWork {}

impl CapturedLaunches for LibraryWork {
    fn count(&self) -> Option<usize> {
        self.launches.as_ref().map(SmallVec::len)
    }

    fn launch(&self, index: usize) -> Launch<'_> {
        let (mut launch, args) =
            self.launches.as_ref().map(|it| (it[index].0, &it[index].1)).expect("it has launches");
        launch.args = args;
        launch
    }

    fn run(&mut self, stream: RawStream) -> DriverResult {
        let graph = self.graph.take().ok_or(failure(CUDA_ERROR_INVALID_VALUE, "cuGraphLaunch"))?;
        let context = graph.context.clone();
        let cuda = context.enter()?;
        self.executable.insert(graph.instantiate(&cuda)?).launch(&cuda, stream)
    }
}

impl AsLaunches for Cuda {
    fn fill_launch(&self, fill: &Fill<'_>, take: &mut dyn FnMut(&Launch<'_>)) {
        if let Some(loaded) = self.fill_kernel.get().filter(|_| Helpers::is_quick_fill(fill)) {
            let _ = loaded.helpers.fill(fill, |launch| {
                take(launch);
                Ok(())
            });
        }
    }

    fn copy_launch(&self, transfer: &Transfer, take: &mut dyn FnMut(&Launch<'_>)) {
        if let Some(loaded) = self.fill_kernel.get().filter(|_| Helpers::is_quick_copy(transfer)) {
            let _ = loaded.helpers.copy(transfer, |launch| {
                take(launch);
                Ok(())
            });
        }
    }

    fn capture_launches(
        &self,
        work: &mut dyn FnMut(RawStream),
    ) -> DriverResult<Box<dyn CapturedLaunches>> {
        self.capture_launches_on(None, work)
    }

    fn kernel_name(&self, kernel: RawKernel) -> Option<String> {
        let cuda = self.context.enter().ok()?;
        // SAFETY: the kernel is live, and its name with it.
        let name = unsafe {
            CStr::from_ptr(output(|out| cuda.cuFuncGetName(out, kernel.0 as CUfunction)).ok()?)
        };
        Some(name.to_string_lossy().into())
    }
}

type Nodes = SmallVec<[CUgraphNode; MOST_KERNELS + 1]>;

/// The nodes of a graph in their order, if they are few and form one line.
fn line_of(cuda: &Current<'_>, graph: &Graph) -> Option<Nodes> {
    let (mut nodes, mut count): (Nodes, _) =
        (smallvec![null_mut(); MOST_KERNELS + 1], MOST_KERNELS + 1);
    // SAFETY: the graph is live, and the list has room for `count` nodes.
    unsafe { cuda.cuGraphGetNodes(graph.raw, nodes.as_mut_ptr(), &raw mut count) }.ok()?;
    nodes.truncate((count <= MOST_KERNELS).then_some(count)?);
    if count <= 1 {
        return Some(nodes);
    }
    let (mut from, mut to, mut edges) = (nodes.clone(), nodes.clone(), count);
    // SAFETY: as above, for both lists.
    unsafe { cuda.cuGraphGetEdges(graph.raw, from.as_mut_ptr(), to.as_mut_ptr(), &raw mut edges) }
        .ok()?;
    let (from, to) = (from.get(..edges)?, to.get(..edges)?);
    let first = nodes.iter().copied().find(|node| !to.contains(node));
    let next = |node: &CUgraphNode| from.iter().position(|it| it == node).map(|at| to[at]);
    Some(std::iter::successors(first, next).collect::<Nodes>()).filter(|line| line.len() == count)
}

impl Cuda {
    /// [`AsLaunches::capture_launches`], on a library's `own` stream if it has one.
    pub(crate) fn capture_launches_on(
        &self,
        own: Option<RawStream>,
        work: &mut dyn FnMut(RawStream),
    ) -> DriverResult<Box<dyn CapturedLaunches>> {
        let graph = self.capture_graph_on(own, work)?;
        // Whatever keeps it from being read, it can still be run.
        let read = || {
            let cuda = self.context.enter().ok()?;
            line_of(&cuda, &graph)?.into_iter().map(|node| self.launch_of(&cuda, node)).collect()
        };
        Ok(Box::new(LibraryWork { launches: read(), graph: Some(graph), executable: None }))
    }

    /// The launch of a node and its arguments, if it is a plain kernel's.
    fn launch_of(&self, cuda: &Current<'_>, node: CUgraphNode) -> Option<Read> {
        // SAFETY: the node is live, zeros are valid for both types, and each call only writes its output.
        let params = unsafe {
            let kind = output(|out| cuda.cuGraphNodeGetType(node, out)).ok()?;
            (kind == CU_GRAPH_NODE_TYPE_KERNEL).then_some(())?;
            for id in [CU_LAUNCH_ATTRIBUTE_COOPERATIVE, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION] {
                let mut value = CUlaunchAttributeValue([0; 16]);
                cuda.cuGraphKernelNodeGetAttribute(node, id, &raw mut value).ok()?;
                (value.0[..3] == [0; 3]).then_some(())?;
            }
            let mut params: CUDA_KERNEL_NODE_PARAMS_v2 = std::mem::zeroed();
            cuda.cuGraphKernelNodeGetParams(node, &raw mut params).ok()?;
            let (function, width) = (
                Some(params.func).filter(|it| !it.is_null())?,
                CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
            );
            (output(|out| cuda.cuFuncGetAttribute(out, width, function)).ok()? == 0)
                .then_some(params)?
        };
        let (grid, block) = (
            [params.gridDimX, params.gridDimY, params.gridDimZ],
            [params.blockDimX, params.blockDimY, params.blockDimZ],
        );
        let mut launch = Launch::new(RawKernel(params.func as u64), grid, block, &[]);
        launch.local_bytes = params.sharedMemBytes;
        Some((launch, self.args_of(cuda, &params)?))
    }

    fn args_of(&self, cuda: &Current<'_>, params: &CUDA_KERNEL_NODE_PARAMS_v2) -> Option<Vec<u8>> {
        if !params.extra.is_null() {
            // SAFETY: the driver gives a list that has its end.
            return unsafe { packed_args(params.extra) };
        }
        let (kernel, mut args) = (RawKernel(params.func as u64), Vec::new());
        // The driver has no way to give the count but an error, which takes it long to make.
        let known = self.param_counts.lock().get(&kernel).copied();
        for index in 0..known.unwrap_or(usize::MAX) {
            let (mut offset, mut bytes) = (0, 0);
            // SAFETY: the kernel is live, and the call only writes its outputs.
            match unsafe {
                cuda.cuFuncGetParamInfo(params.func, index, &raw mut offset, &raw mut bytes)
            } {
                Ok(()) if !params.kernelParams.is_null() => {}
                Err(error) if is(error, CUDA_ERROR_INVALID_VALUE) => {
                    self.param_counts.lock().insert(kernel, index);
                    break;
                }
                _ => return None,
            }
            args.resize(offset, 0);
            // SAFETY: the node has a value of that size for each of its kernel's parameters.
            args.extend_from_slice(unsafe {
                std::slice::from_raw_parts((*params.kernelParams.add(index)).cast(), bytes)
            });
        }
        Some(args)
    }
}

/// The arguments of a launch that had them in one piece.
///
/// # Safety
/// `extra` is a launch's list of keys and values.
unsafe fn packed_args(mut extra: *mut *mut c_void) -> Option<Vec<u8>> {
    let (mut start, mut bytes) = (None, None);
    // SAFETY: the caller's promise.
    unsafe {
        while extra.read().addr() != CU_LAUNCH_PARAM_END {
            match (extra.read().addr(), extra.add(1).read()) {
                (CU_LAUNCH_PARAM_BUFFER_POINTER, value) => start = NonNull::new(value.cast()),
                (CU_LAUNCH_PARAM_BUFFER_SIZE, value) => bytes = value.cast::<usize>().as_ref(),
                _ => return None,
            }
            extra = extra.add(2);
        }
        Some(NonNull::slice_from_raw_parts(start?, *bytes?).as_ref().to_vec())
    }
}
