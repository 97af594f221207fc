//! Launches, and questions about one. A launch with no properties is an ordinary one of the host
//! crate, so a queue batches it like any other.

use strandline::{Extent, Grouping, LaunchError, Range};

use super::Kernel;
use super::args::{Arguments, List};
use crate::error::check_flags;
use crate::pointer::chained;
use crate::prelude::*;
use crate::queue::Queue;

/// The first `dimensions` sizes of a list that may be null.
#[inline]
pub(crate) fn axes(list: &In<usize>, dimensions: u32) -> Result<Option<&[usize]>> {
    let dimensions = dimensions as usize;
    if !(1..=3).contains(&dimensions) {
        return Err(LaunchError::Dimensions { dimensions }.into());
    }
    // SAFETY: each such list of a call has a size for each of its dimensions.
    list.optional().map(|_| unsafe { list.slice(dimensions) }).transpose()
}

/// The sizes of a list that is required.
#[inline]
pub(crate) fn required_axes(list: &In<usize>, dimensions: u32) -> Result<&[usize]> {
    list.get()?;
    axes(list, dimensions).map(Option::unwrap_or_default)
}

/// What a launch asks for, beside its kernel and arguments.
struct Request {
    range: Range,
    dimensions: usize,
    grouping: Grouping,
}

impl Request {
    #[inline]
    fn new(dimensions: u32, [offset, global, local]: [In<usize>; 3]) -> Result<Self> {
        let items = required_axes(&global, dimensions)?;
        let range =
            Range::from_slices(items, axes(&local, dimensions)?, axes(&offset, dimensions)?)?;
        Ok(Self { range, dimensions: items.len(), grouping: Grouping::new() })
    }

    /// SYCL turns a range round so that x comes first, but leaves a cluster in its own order.
    fn set_cluster(&mut self, mut groups: [u32; 3]) {
        groups[..self.dimensions].reverse();
        self.grouping = self.grouping.cluster(groups);
    }

    /// Takes in a property of the 2025 API.
    fn add(&mut self, property: &ur_kernel_launch_property_t) -> Result {
        // SAFETY: the id names the union's member.
        unsafe {
            match property.id {
                UR_KERNEL_LAUNCH_PROPERTY_ID_IGNORE => {}
                UR_KERNEL_LAUNCH_PROPERTY_ID_COOPERATIVE => {
                    self.grouping.cooperative = property.value.cooperative != 0;
                }
                UR_KERNEL_LAUNCH_PROPERTY_ID_CLUSTER_DIMENSION => {
                    self.set_cluster(property.value.clusterDim);
                }
                UR_KERNEL_LAUNCH_PROPERTY_ID_WORK_GROUP_MEMORY => {
                    self.range = self.range.local_bytes(property.value.workgroup_mem_size);
                }
                UR_KERNEL_LAUNCH_PROPERTY_ID_OPPORTUNISTIC_QUEUE_SERIALIZE => {
                    self.grouping.early_start = property.value.opportunistic_queue_serialize != 0;
                }
                id => {
                    fail!(UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no launch property {id}")
                }
            }
        }
        Ok(())
    }

    /// Takes in the properties of the 2026 API.
    fn add_chain(&mut self, given: &ur_kernel_launch_ext_properties_t) -> Result {
        const OVERLAP: u32 = UR_KERNEL_LAUNCH_FLAG_OPPORTUNISTIC_QUEUE_SERIALIZE;
        check_flags(given.flags, UR_KERNEL_LAUNCH_FLAG_COOPERATIVE | OVERLAP)?;
        self.grouping.cooperative = given.flags & UR_KERNEL_LAUNCH_FLAG_COOPERATIVE != 0;
        self.grouping.early_start = given.flags & OVERLAP != 0;
        // SAFETY: the type is the one that the constant names.
        let cluster: In<ur_kernel_launch_cluster_property_t> =
            unsafe { chained(given.pNext, UR_STRUCTURE_TYPE_KERNEL_LAUNCH_CLUSTER_PROPERTY) };
        if let Some(cluster) = cluster.optional() {
            self.set_cluster(cluster.clusterDim);
        }
        // SAFETY: as above.
        let memory: In<ur_kernel_launch_workgroup_property_t> =
            unsafe { chained(given.pNext, UR_STRUCTURE_TYPE_KERNEL_LAUNCH_WORKGROUP_PROPERTY) };
        self.range =
            self.range.local_bytes(memory.optional().map_or(0, |it| it.workgroup_mem_size));
        Ok(())
    }

    fn launch(&self, enqueue: &Enqueue<'_>, kernel: &Kernel, arguments: &Arguments) -> Result {
        let host = kernel.on(&enqueue.queue.device)?;
        if arguments.has_images {
            let brought = arguments.with_images_on(&enqueue.queue.device, false)?;
            return self.launch(enqueue, kernel, &brought);
        }
        let mut args = List::new();
        arguments.list(&mut args)?;
        // SAFETY: UR's caller answers for the kernel and its memory.
        let launched = submit!(enqueue, UR_COMMAND_KERNEL_LAUNCH, |next| unsafe {
            next.launch_grouped(host, self.range, self.grouping, &args[..])
        });
        crate::neighbours::look_for_new_code();
        launched
    }
}

fn suggest(
    (kernel, arguments): (&Kernel, &Arguments),
    queue: &Queue,
    dimensions: u32,
    [offset, global]: [In<usize>; 2],
    suggested: Out<usize>,
) -> Result {
    offset.get().and(suggested.check())?;
    let range = Range::from_slices(required_axes(&global, dimensions)?, None, None)?;
    let locals: List<'_> = arguments.locals().collect();
    let block = kernel.on(&queue.device)?.block_for(range, &locals[..])?;
    // SAFETY: the list has a size for each dimension.
    unsafe { suggested.fill(&block.map(|side| side as usize)[..dimensions as usize]) }
}

entry_points! {
    fn urEnqueueKernelLaunch_2025(
        queue: ur_queue_handle_t, kernel: ur_kernel_handle_t, dimensions: u32, offset: In<usize>,
        global: In<usize>, local: In<usize>, property_count: u32,
        properties: In<ur_kernel_launch_property_t>; events: Events
    ) {
        let (kernel, enqueue) = (kernel.get()?, Enqueue::new(&queue, events)?);
        let mut request = Request::new(dimensions, [offset, global, local])?;
        // SAFETY: the count is the list's length.
        let properties = unsafe { properties.slice(property_count as usize) }?;
        properties.iter().try_for_each(|property| request.add(property))?;
        request.launch(&enqueue, kernel, &kernel.arguments.lock())
    }

    fn urEnqueueKernelLaunch_2026(
        queue: ur_queue_handle_t, kernel: ur_kernel_handle_t, dimensions: u32, offset: In<usize>,
        global: In<usize>, local: In<usize>, properties: In<ur_kernel_launch_ext_properties_t>;
        events: Events
    ) {
        let (kernel, enqueue) = (kernel.get()?, Enqueue::new(&queue, events)?);
        let mut request = Request::new(dimensions, [offset, global, local])?;
        properties.optional().map_or(Ok(()), |given| request.add_chain(given))?;
        request.launch(&enqueue, kernel, &kernel.arguments.lock())
    }

    fn urEnqueueKernelLaunchWithArgsExp(
        queue: ur_queue_handle_t, kernel: ur_kernel_handle_t, dimensions: u32, offset: In<usize>,
        global: In<usize>, local: In<usize>, arg_count: u32, args: In<ur_exp_kernel_arg_properties_t>,
        properties: In<ur_kernel_launch_ext_properties_t>; events: Events
    ) {
        let (kernel, enqueue) = (kernel.get()?, Enqueue::new(&queue, events)?);
        let mut request = Request::new(dimensions, [offset, global, local])?;
        properties.optional().map_or(Ok(()), |given| request.add_chain(given))?;
        let mut arguments = kernel.arguments.lock();
        // SAFETY: the count is the list's length.
        unsafe { arguments.set_all(arg_count, &args) }?;
        request.launch(&enqueue, kernel, &arguments)
    }

    fn urKernelGetSuggestedLocalWorkSize(
        kernel: ur_kernel_handle_t, queue: ur_queue_handle_t, dimensions: u32, offset: In<usize>,
        global: In<usize>, suggested: Out<usize>
    ) {
        let (kernel, queue) = (kernel.get()?, queue.get()?);
        suggest((kernel, &kernel.arguments.lock()), queue, dimensions, [offset, global], suggested)
    }

    fn urKernelGetSuggestedLocalWorkSizeWithArgs(
        kernel: ur_kernel_handle_t, queue: ur_queue_handle_t, dimensions: u32, offset: In<usize>,
        global: In<usize>, arg_count: u32, args: In<ur_exp_kernel_arg_properties_t>,
        suggested: Out<usize>
    ) {
        let (kernel, queue) = (kernel.get()?, queue.get()?);
        let mut arguments = kernel.arguments.lock().clone();
        // SAFETY: the count is the list's length.
        unsafe { arguments.set_all(arg_count, &args) }?;
        suggest((kernel, &arguments), queue, dimensions, [offset, global], suggested)
    }

    fn urKernelSuggestMaxCooperativeGroupCount(
        kernel: ur_kernel_handle_t, device: ur_device_handle_t, dimensions: u32, local: In<usize>,
        local_bytes: usize, count: Out<u32>
    ) {
        let host = kernel.get()?.on(device.get()?)?;
        count.check()?;
        let block = Extent::try_from(required_axes(&local, dimensions)?)?;
        count.set(host.max_cooperative_groups(block, local_bytes)?)
    }
}
