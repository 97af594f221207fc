//! Recorded launches, and their updates. A command has arguments of its own, which start as its
//! kernel's, so neither disturbs the other.

use std::sync::Arc;

use strandline::{Node, Range, Record};

use super::{CommandBuffer, Kept, Links, State};
use crate::device::Device;
use crate::kernel::Kernel;
use crate::kernel::args::{Arguments, Given, List};
use crate::kernel::launch::{axes, required_axes};
use crate::memory::Backing;
use crate::prelude::*;

const INVALID: ur_result_t = UR_RESULT_ERROR_INVALID_VALUE;
const NOT_ITS_LAUNCH: ur_result_t = UR_RESULT_ERROR_INVALID_COMMAND_BUFFER_COMMAND_HANDLE_EXP;

type Sizes = smallvec::SmallVec<[usize; 3]>;

#[derive(Clone)]
pub(super) struct Launch {
    /// The kernel that runs, then its alternatives.
    kernels: Vec<(Ref<Kernel>, Arguments)>,
    global: Sizes,
    local: Option<Sizes>,
    offset: Option<Sizes>,
    /// Those that its arguments name.
    buffers: Vec<Arc<Backing>>,
}

impl Launch {
    fn keeping_buffers(self) -> Self {
        let buffers = self.kernels.iter().flat_map(|(_, arguments)| arguments.buffers()).collect();
        Self { buffers, ..self }
    }

    fn record(&self, device: &Object<Device>, record: Record<'_>) -> Result<Node> {
        let (kernel, arguments) = &self.kernels[0];
        let range =
            Range::from_slices(&self.global, self.local.as_deref(), self.offset.as_deref())?;
        let brought =
            arguments.has_images.then(|| arguments.with_images_on(device, true)).transpose()?;
        let mut args = List::new();
        brought.as_ref().unwrap_or(arguments).list(&mut args)?;
        // SAFETY: UR's caller answers for the kernel and its memory, in every replay.
        Ok(unsafe { record.launch(kernel.on(device)?, range, &args[..]) }?)
    }

    fn updated(&self, desc: &ur_exp_command_buffer_update_kernel_launch_desc_t) -> Result<Self> {
        let mut new = self.clone();
        if let Some(kernel) = desc.hNewKernel.optional() {
            let Some(index) = new.kernels.iter().position(|(known, _)| **known == *kernel) else {
                fail!(INVALID, "the kernel is not among the command's alternatives")
            };
            new.kernels.swap(0, index);
        }
        let sizes = |list: Out<usize>| {
            Ok::<_, Error>(axes(&list.as_input(), desc.newWorkDim)?.map(Sizes::from_slice))
        };
        let (offset, global) = (sizes(desc.pNewGlobalWorkOffset)?, sizes(desc.pNewGlobalWorkSize)?);
        let (before, after) = (new.global.len(), desc.newWorkDim as usize);
        require!(
            before == after || offset.is_some() && global.is_some(),
            INVALID,
            "going from {before} dimensions to {after} takes a new size and a new offset"
        );
        new.local = sizes(desc.pNewLocalWorkSize)?.or(new.local.filter(|_| global.is_none()));
        new.offset = offset.or(new.offset);
        new.global = global.unwrap_or(new.global);

        let arguments = &mut new.kernels[0].1;
        // SAFETY: each count is its list's length, and each pointer is to its argument's value.
        unsafe {
            for arg in desc.pNewMemObjArgList.slice(desc.numNewMemObjArgs as usize)? {
                let access = arg.pProperties.optional().map_or(0, |given| given.memoryAccess);
                arguments.set(arg.argIndex, Given::buffer(&arg.hNewMemObjArg, access)?)?;
            }
            for arg in desc.pNewPointerArgList.slice(desc.numNewPointerArgs as usize)? {
                let given = match arg.pNewPointerArg.is_null() {
                    true => Given::Address(0),
                    false => Given::value(arg.pNewPointerArg, size_of::<usize>())?,
                };
                arguments.set(arg.argIndex, given)?;
            }
            for arg in desc.pNewValueArgList.slice(desc.numNewValueArgs as usize)? {
                let given = match arg.pNewValueArg.is_null() {
                    true => Given::Local(arg.argSize),
                    false => Given::value(arg.pNewValueArg, arg.argSize)?,
                };
                arguments.set(arg.argIndex, given)?;
            }
        }
        Ok(new.keeping_buffers())
    }
}

fn append(
    buffer: &Object<CommandBuffer>,
    (kernel, arguments): (&Object<Kernel>, Arguments),
    (dimensions, [offset, global, local]): (u32, [In<usize>; 3]),
    alternatives: Option<&[ur_kernel_handle_t]>,
    links: Links<'_>,
) -> Result {
    let sizes = |list| Ok::<_, Error>(axes(list, dimensions)?.map(Sizes::from_slice));
    let mut launch = Launch {
        kernels: vec![(kernel.share(), arguments)],
        global: required_axes(&global, dimensions)?.into(),
        local: sizes(&local)?,
        offset: sizes(&offset)?,
        buffers: Vec::new(),
    };
    let Some(alternatives) = alternatives else {
        fail!(INVALID, "a list of alternatives must be null exactly when its length is 0")
    };
    for other in alternatives {
        let other = other.get()?;
        require!(other != kernel, INVALID, "a kernel cannot be its own alternative");
        launch.kernels.push((other.share(), other.arguments.lock().clone()));
    }
    let launch = launch.keeping_buffers();
    let kept = match links.command.is_null() {
        true => Kept::Buffers { _alive: launch.buffers.clone() },
        false => Kept::Launch(Box::new(launch.clone())),
    };
    let record = |record: Record<'_>, _| launch.record(&buffer.device, record);
    buffer.append(links, UR_COMMAND_KERNEL_LAUNCH, 1, kept, record)
}

impl State {
    /// Puts in a step's place what `change` makes of its launch, and gives back the old one.
    fn replace(
        &mut self,
        device: &Object<Device>,
        index: usize,
        change: impl FnOnce(&Launch) -> Result<Launch>,
    ) -> Result<Launch> {
        let step = &mut self.steps[index];
        let (Kept::Launch(launch), Some(ready)) = (&mut step.kept, &mut self.ready) else {
            fail!(NOT_ITS_LAUNCH, "command {index} is not a launch")
        };
        let new = change(launch)?;
        new.record(device, ready.update(step.node))?;
        Ok(std::mem::replace(launch, new))
    }
}

entry_points! {
    fn urCommandBufferAppendKernelLaunchExp(
        buffer: ur_exp_command_buffer_handle_t, kernel: ur_kernel_handle_t, dimensions: u32,
        offset: In<usize>, global: In<usize>, local: In<usize>, alternative_count: u32,
        alternatives: Out<ur_kernel_handle_t>; links: Links
    ) {
        let (buffer, kernel, alternatives) = (buffer.get()?, kernel.get()?, alternatives.as_input());
        let arguments = kernel.arguments.lock().clone();
        // SAFETY: the count is the list's length.
        let alternatives = unsafe { alternatives.exactly(alternative_count) };
        append(buffer, (kernel, arguments), (dimensions, [offset, global, local]), alternatives, links)
    }

    fn urCommandBufferAppendKernelLaunchWithArgsExp(
        buffer: ur_exp_command_buffer_handle_t, kernel: ur_kernel_handle_t, dimensions: u32,
        offset: In<usize>, global: In<usize>, local: In<usize>, arg_count: u32,
        args: In<ur_exp_kernel_arg_properties_t>, alternative_count: u32,
        alternatives: Out<ur_kernel_handle_t>; links: Links
    ) {
        let (buffer, kernel, alternatives) = (buffer.get()?, kernel.get()?, alternatives.as_input());
        let mut arguments = kernel.arguments.lock().clone();
        // SAFETY: each count is its list's length.
        let alternatives = unsafe {
            arguments.set_all(arg_count, &args)?;
            alternatives.exactly(alternative_count)
        };
        append(buffer, (kernel, arguments), (dimensions, [offset, global, local]), alternatives, links)
    }

    /// If one update is refused, those before it are undone.
    fn urCommandBufferUpdateKernelLaunchExp(
        buffer: ur_exp_command_buffer_handle_t, count: u32,
        updates: In<ur_exp_command_buffer_update_kernel_launch_desc_t>
    ) {
        let (handle, buffer) = (buffer, buffer.get()?);
        updates.get()?.hCommand.get()?;
        require!(count > 0, UR_RESULT_ERROR_INVALID_SIZE, "the list of updates is empty");
        let (mut state, mut undo) = (buffer.for_update()?, Vec::new());
        // SAFETY: `count` is the list's length.
        let outcome = unsafe { updates.slice(count as usize) }?.iter().try_for_each(|desc| {
            let command = desc.hCommand.get()?;
            require!(command.owner == handle, NOT_ITS_LAUNCH, "the command is of another command buffer");
            let old = state.replace(&buffer.device, command.index, |launch| launch.updated(desc))?;
            undo.push((command.index, old));
            Ok(())
        });
        for (index, old) in undo.into_iter().rev().filter(|_| outcome.is_err()) {
            state.replace(&buffer.device, index, |_| Ok(old))?;
        }
        outcome
    }
}
