//! Command buffers as CUDA graphs.
//!
//! Our own commands become nodes directly. Only a native command is captured, since a capture makes
//! any thread's wait for the whole context fail. A capture that cannot be a node cuts the graph in
//! two, and is launched between them.

use std::ptr::null_mut;
use std::sync::Arc;

use super::Cuda;
use super::api::output;
use super::context::{Context, Current};
use super::copy::one_plane;
use super::fill::Memset;
use super::graph::{self, Executable, Node, list};
use super::status::failure;
use super::sys::*;
use crate::Address;
use crate::backend::*;
use crate::base::locks::BackendMutex as Mutex;

/// A native command's work.
pub(crate) enum Child {
    /// Copied into each graph that is built.
    Nested(graph::Graph),
    /// It has allocation, free or conditional nodes. The driver will neither nest nor clone such a
    /// graph, and allows it one executable, which is therefore shared by each graph that is built.
    Apart(Arc<Mutex<Executable>>),
}

// SAFETY: a graph belongs to no thread.
unsafe impl Send for Child {}
// SAFETY: a nested one is used only to build a graph, which takes its one command buffer mutably.
unsafe impl Sync for Child {}

impl Child {
    pub(crate) fn adopt(
        context: &Arc<Context>,
        cuda: &Current<'_>,
        graph: graph::Graph,
    ) -> DriverResult<Captured> {
        // Asking the driver covers the kinds of node that are newer than this code.
        if graph::Graph::new(context, cuda)?.add_child(cuda, &[], &graph).is_ok() {
            return Ok(Box::new(Self::Nested(graph)));
        }
        // Or else an allocation that the library keeps would fail every launch but the first.
        let flags = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        Ok(Box::new(Self::Apart(Arc::new(Mutex::new(graph.instantiate_with(cuda, flags)?)))))
    }

    fn of(work: &Captured) -> DriverResult<&Self> {
        work.downcast_ref().ok_or(failure(CUDA_ERROR_INVALID_VALUE, "cuGraphAddChildGraphNode"))
    }
}

/// Commands that were recorded one after another, and are launched together.
enum Part {
    Built(Executable),
    Apart(Arc<Mutex<Executable>>),
}

struct Recorded {
    context: Arc<Context>,
    /// Launched in this order on one stream, which stands for every edge between two of them.
    parts: Vec<Part>,
    /// The part of each command and, if that was built, its last node there.
    places: Vec<(usize, Node)>,
    uploaded: bool,
}

// SAFETY: a graph belongs to no thread, and every use of these takes them mutably.
unsafe impl Send for Recorded {}

impl Graph for Recorded {
    fn set_launch(&mut self, index: usize, launch: &Launch<'_>) -> DriverResult {
        let (part, node) = self.places[index];
        let Part::Built(executable) = &mut self.parts[part] else {
            return Err(failure(CUDA_ERROR_INVALID_VALUE, "cuGraphExecKernelNodeSetParams"));
        };
        executable.set_kernel(&self.context.enter()?, node, launch)
    }

    fn launch(&mut self, stream: RawStream, begun: &mut bool) -> DriverResult {
        let cuda = self.context.enter()?;
        cuda.uncaptured(stream)?;
        if !self.uploaded {
            // A part that allocates takes its memory now, when a lack of it leaves nothing half done.
            for part in self.parts.iter().skip(1) {
                if let Part::Apart(executable) = part {
                    executable.lock().upload(&cuda, stream)?;
                }
            }
            self.uploaded = true;
        }
        for part in &mut self.parts {
            match part {
                Part::Built(executable) => executable.launch(&cuda, stream),
                Part::Apart(executable) => executable.lock().launch(&cuda, stream),
            }?;
            *begun = true;
        }
        Ok(())
    }
}

impl Graphs for Cuda {
    fn capture(&self, work: &mut dyn FnMut(RawStream)) -> DriverResult<Captured> {
        let graph = self.capture_graph(work)?;
        Child::adopt(&self.context, &self.context.enter()?, graph)
    }

    fn build(&self, commands: &[GraphNode<'_>]) -> DriverResult<Box<dyn Graph>> {
        let cuda = self.context.enter()?;
        let (mut parts, mut places) = (Vec::new(), Vec::with_capacity(commands.len()));
        let (mut open, mut after) = (None::<graph::Graph>, Vec::new());
        let close = |open: Option<graph::Graph>| {
            open.map(|graph| graph.instantiate(&cuda).map(Part::Built)).transpose()
        };
        for command in commands {
            if let GraphWork::Captured(work) = command.work
                && let Child::Apart(executable) = Child::of(work)?
            {
                parts.extend(close(open.take())?);
                places.push((parts.len(), Node(null_mut())));
                parts.push(Part::Apart(Arc::clone(executable)));
                continue;
            }
            let graph = match &mut open {
                Some(graph) => graph,
                None => open.insert(graph::Graph::new(&self.context, &cuda)?),
            };
            let earlier = command.after.iter().map(|&index| places[index]);
            after.clear();
            after.extend(earlier.filter(|(part, _)| *part == parts.len()).map(|(_, node)| node));
            self.add(&cuda, graph, &mut after, command.work)?;
            places.push((parts.len(), after[0]));
        }
        parts.extend(close(open)?);
        Ok(Box::new(Recorded {
            context: Arc::clone(&self.context),
            parts,
            places,
            uploaded: false,
        }))
    }
}

impl Cuda {
    /// What a copy node is told of a side. It may not call managed memory unified if any device of
    /// the machine, ours or not, lacks concurrent managed access.
    fn node_type(&self, side: Address) -> DriverResult<CUmemorytype> {
        let is_managed = self.kind_at(side)? == Some(MemoryKind::Managed);
        Ok(if is_managed { CU_MEMORYTYPE_DEVICE } else { CU_MEMORYTYPE_UNIFIED })
    }

    /// Adds a line of one or more nodes behind those of `tail`, and leaves only the last there.
    fn add(
        &self,
        cuda: &Current<'_>,
        graph: &mut graph::Graph,
        tail: &mut Vec<Node>,
        work: GraphWork<'_>,
    ) -> DriverResult {
        let mut extend = |add: &mut dyn FnMut(&mut graph::Graph, &[Node]) -> DriverResult<Node>| {
            let node = add(graph, tail)?;
            tail.clear();
            tail.push(node);
            Ok(())
        };
        match work {
            GraphWork::Launch(launch) => extend(&mut |g, after| g.add_kernel(cuda, after, &launch)),
            // A copy node within the host makes the graph's launch block.
            GraphWork::Copy(transfer) if self.is_within_pinned(&transfer) => {
                self.load_fill_kernel()?.copy(&transfer, |launch| {
                    extend(&mut |g, after| g.add_kernel(cuda, after, launch))
                })
            }
            GraphWork::Copy(transfer) => {
                let types = [self.node_type(transfer.dst)?, self.node_type(transfer.src)?];
                self.in_bands(&transfer, |band| {
                    extend(&mut |g, after| g.add_copy(cuda, after, band, types))
                })
            }
            GraphWork::Fill(fill) => match Memset::of(&fill) {
                Some(memset) => extend(&mut |g, after| g.add_memset(cuda, after, memset)),
                None => self.load_fill_kernel()?.fill(&fill, |launch| {
                    extend(&mut |g, after| g.add_kernel(cuda, after, launch))
                }),
            },
            GraphWork::Captured(work) => match Child::of(work)? {
                Child::Nested(child) => extend(&mut |g, after| g.add_child(cuda, after, child)),
                Child::Apart(_) => unreachable!("it is a part of its own"),
            },
            GraphWork::Nothing => extend(&mut |g, after| g.add_empty(cuda, after)),
        }
    }
}

impl graph::Graph {
    fn add_empty(&mut self, cuda: &Current<'_>, after: &[Node]) -> DriverResult<Node> {
        // SAFETY: the graph is live, and the driver copies the list.
        output(|out| unsafe { cuda.cuGraphAddEmptyNode(out, self.raw, list(after), after.len()) })
            .map(Node)
    }

    fn add_child(&mut self, cuda: &Current<'_>, after: &[Node], of: &Self) -> DriverResult<Node> {
        // SAFETY: both graphs are live, and the driver copies the list and the child.
        let added = output(|out| unsafe {
            cuda.cuGraphAddChildGraphNode(out, self.raw, list(after), after.len(), of.raw)
        });
        added.map(Node)
    }

    fn add_memset(&mut self, cuda: &Current<'_>, after: &[Node], it: Memset) -> DriverResult<Node> {
        let params = CUDA_MEMSET_NODE_PARAMS {
            dst: it.dst,
            pitch: it.count * it.element_bytes as usize,
            value: it.value,
            elementSize: it.element_bytes,
            width: it.count,
            height: 1,
        };
        let (params, context) = (&raw const params, self.context.raw());
        // SAFETY: the graph is live, and the driver copies the list and the parameters.
        let added = output(|out| unsafe {
            cuda.cuGraphAddMemsetNode(out, self.raw, list(after), after.len(), params, context)
        });
        added.map(Node)
    }

    fn add_copy(
        &mut self,
        cuda: &Current<'_>,
        after: &[Node],
        it: &Transfer,
        types: [CUmemorytype; 2],
    ) -> DriverResult<Node> {
        let params = one_plane(it, types);
        let (params, context) = (&raw const params, self.context.raw());
        // SAFETY: the graph is live, and the driver copies the list and the parameters.
        let added = output(|out| unsafe {
            cuda.cuGraphAddMemcpyNode(out, self.raw, list(after), after.len(), params, context)
        });
        added.map(Node)
    }
}
