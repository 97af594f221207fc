//! A kernel's arguments, which come one at a time and in any order, and are kept for later launches.
//!
//! Each has a fixed place, that of its parameter, so setting them and launching allocate nothing.

use std::ops::Range;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use strandline::{Arg, LaunchError};
use strandline_core::launch::{MAX_ARG_BYTES, Param, untyped_local_align_bytes};

use super::Kernel;
use crate::device::Device;
use crate::memory::{Backing, Buffer};
use crate::pointer::bytes_at;
use crate::prelude::*;

const BAD_INDEX: ur_result_t = UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX;

/// One argument, as a caller gives it.
#[derive(Clone, Copy)]
pub(crate) enum Given<'a> {
    Bytes(&'a [u8]),
    Address(u64),
    Buffer(&'a Buffer),
    Word(u32),
    Local(usize),
}

impl<'a> Given<'a> {
    /// # Safety
    /// `value` is null, or has `bytes` during this call.
    #[inline]
    pub(crate) unsafe fn value(value: *const c_void, bytes: usize) -> Result<Self> {
        crate::memory::address_of(value)?;
        require!(
            (1..=MAX_ARG_BYTES).contains(&bytes),
            UR_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE,
            "an argument has {bytes} bytes, but must have 1 to {MAX_ARG_BYTES}"
        );
        // SAFETY: the caller's promise.
        unsafe { bytes_at(value, bytes) }.map(Self::Bytes)
    }

    /// A buffer, or a null pointer for none.
    #[inline]
    pub(crate) fn buffer(buffer: &'a ur_mem_handle_t, access: ur_mem_flags_t) -> Result<Self> {
        crate::error::check_flags(access, 2 * UR_MEM_FLAG_ALLOC_COPY_HOST_POINTER - 1)?;
        Ok(buffer.optional().map_or(Self::Address(0), |buffer| Self::Buffer(buffer)))
    }

    /// An argument of the 2026 API.
    #[inline]
    fn described(arg: &'a ur_exp_kernel_arg_properties_t) -> Result<Self> {
        // SAFETY: the type names the union's member, and the size is that of a value.
        unsafe {
            match arg.r#type {
                UR_EXP_KERNEL_ARG_TYPE_VALUE => Self::value(arg.value.value, arg.size),
                UR_EXP_KERNEL_ARG_TYPE_POINTER => Ok(Self::Address(arg.value.pointer as u64)),
                UR_EXP_KERNEL_ARG_TYPE_MEM_OBJ => {
                    Self::buffer(&arg.value.memObjTuple.hMem, arg.value.memObjTuple.flags)
                }
                UR_EXP_KERNEL_ARG_TYPE_LOCAL => Ok(Self::Local(arg.size)),
                UR_EXP_KERNEL_ARG_TYPE_SAMPLER => Ok(Self::Word(arg.value.sampler.get()?.word())),
                other => fail!(UR_RESULT_ERROR_INVALID_ENUMERATION, "no argument has type {other}"),
            }
        }
    }
}

#[derive(Clone)]
enum Held {
    Nothing,
    Value,
    /// Its address. SYCL caches kernels for good, so one must not keep its last buffers.
    Buffer(Weak<Backing>),
    Local {
        bytes: usize,
    },
}

#[derive(Clone)]
pub(crate) struct Arguments {
    /// For each parameter, its place in `values` and what it has been given.
    slots: Box<[(Range<usize>, Held)]>,
    values: Box<[u8]>,
    /// Whether any may be an image, which has a value only [on a device](Self::with_images_on).
    pub(crate) has_images: bool,
}

/// Arguments for the host crate. Only a kernel with more than this takes the heap.
pub(crate) type List<'a> = SmallVec<[Arg<'a>; 128]>;

impl Arguments {
    pub(crate) fn new(params: &[Param]) -> Self {
        let slot = |param: &Param| {
            let start = param.offset_bytes as usize;
            (start..start + param.size_bytes as usize, Held::Nothing)
        };
        let slots: Box<[_]> = params.iter().map(slot).collect();
        let bytes = slots.iter().map(|(place, _)| place.end).max().unwrap_or(0);
        Self { slots, values: vec![0; bytes].into(), has_images: false }
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Sets an argument, or changes nothing.
    #[inline]
    pub(crate) fn set(&mut self, index: u32, given: Given<'_>) -> Result {
        let count = self.len();
        let Some((place, held)) = self.slots.get_mut(index as usize) else {
            fail!(BAD_INDEX, "there is no argument {index}: the kernel takes {count}")
        };
        let to = &mut self.values[place.clone()];
        *held = match given {
            Given::Bytes(bytes) => store(index, to, bytes)?,
            Given::Address(address) => store(index, to, &address.to_ne_bytes())?,
            Given::Buffer(buffer) => {
                if let Some(image) = buffer.image() {
                    image.check_as_argument()?;
                    self.has_images = true;
                }
                store(index, to, &buffer.address.0.to_ne_bytes())?;
                Held::Buffer(Arc::downgrade(&buffer.backing))
            }
            Given::Word(word) => store(index, to, &word.to_ne_bytes())?,
            Given::Local(bytes) => Held::Local { bytes },
        };
        Ok(())
    }

    /// Sets the arguments that a call of the 2026 API lists.
    ///
    /// # Safety
    /// `count` is the length that the caller gave for `list`.
    #[inline]
    pub(crate) unsafe fn set_all(
        &mut self,
        count: u32,
        list: &In<ur_exp_kernel_arg_properties_t>,
    ) -> Result {
        // SAFETY: the caller's promise.
        let mut list = unsafe { list.slice(count as usize) }?.iter();
        list.try_for_each(|arg| self.set(arg.index, Given::described(arg)?))
    }

    /// The local memory alone, in order.
    pub(crate) fn locals<'a>(&self) -> impl Iterator<Item = Arg<'a>> {
        self.slots.iter().filter_map(|(_, held)| match *held {
            Held::Local { bytes } => Some(local(bytes)),
            _ => None,
        })
    }

    /// The memory of those that are buffers, unless it has been freed.
    pub(crate) fn buffers(&self) -> impl Iterator<Item = Arc<Backing>> {
        self.slots.iter().filter_map(|(_, held)| match held {
            Held::Buffer(backing) => backing.upgrade(),
            _ => None,
        })
    }

    /// The same, with each image brought to `device`.
    #[cold]
    pub(crate) fn with_images_on(&self, device: &Device, is_recorded: bool) -> Result<Self> {
        let mut brought = Self { has_images: false, ..self.clone() };
        for (index, (_, held)) in self.slots.iter().enumerate() {
            if let Held::Buffer(backing) = held
                && let Some(Backing::Image(image)) = backing.upgrade().as_deref()
            {
                brought
                    .set(index as u32, Given::Address(image.surface_on(device, is_recorded)?))?;
            }
        }
        Ok(brought)
    }

    /// Puts them all in `list`, unless one has been left out.
    #[inline]
    pub(crate) fn list<'a>(&'a self, list: &mut List<'a>) -> Result {
        for (index, (place, held)) in self.slots.iter().enumerate() {
            list.push(match *held {
                Held::Nothing => fail!(BAD_INDEX, "argument {index} is not set"),
                // The kernel's parameters say where it goes.
                Held::Value | Held::Buffer(_) => Arg::bytes(&self.values[place.clone()], 1),
                Held::Local { bytes } => local(bytes),
            });
        }
        Ok(())
    }
}

/// Callers pass a `size_t` for an `unsigned`, which the driver takes. So do we, if nothing is lost.
#[inline(always)]
fn store(index: u32, to: &mut [u8], given: &[u8]) -> Result<Held> {
    match given.split_at_checked(to.len()) {
        Some((value, surplus)) if surplus.iter().all(|&byte| byte == 0) => {
            to.copy_from_slice(value)
        }
        _ => {
            let (bytes, expected_bytes) = (given.len(), to.len() as u32);
            return Err(
                LaunchError::ArgumentSize { index: index as usize, bytes, expected_bytes }.into()
            );
        }
    }
    Ok(Held::Value)
}

#[inline]
fn local(bytes: usize) -> Arg<'static> {
    Arg::local(bytes, untyped_local_align_bytes(bytes))
}

#[inline]
fn set(kernel: &Kernel, index: u32, given: Given<'_>) -> Result {
    kernel.arguments.lock().set(index, given)
}

entry_points! {
    fn urKernelSetArgValue(
        kernel: ur_kernel_handle_t, index: u32, bytes: usize,
        _properties: In<ur_kernel_arg_value_properties_t>, value: *const c_void
    ) {
        // SAFETY: `bytes` is the value's size.
        set(kernel.get()?, index, unsafe { Given::value(value, bytes) }?)
    }

    fn urKernelSetArgLocal(
        kernel: ur_kernel_handle_t, index: u32, bytes: usize,
        _properties: In<ur_kernel_arg_local_properties_t>
    ) {
        set(kernel.get()?, index, Given::Local(bytes))
    }

    fn urKernelSetArgPointer(
        kernel: ur_kernel_handle_t, index: u32,
        _properties: In<ur_kernel_arg_pointer_properties_t>, pointer: *const c_void
    ) {
        set(kernel.get()?, index, Given::Address(pointer as u64))
    }

    fn urKernelSetArgMemObj(
        kernel: ur_kernel_handle_t, index: u32,
        properties: In<ur_kernel_arg_mem_obj_properties_t>, buffer: ur_mem_handle_t
    ) {
        let access = properties.optional().map_or(0, |given| given.memoryAccess);
        set(kernel.get()?, index, Given::buffer(&buffer, access)?)
    }

    fn urKernelSetArgSampler(
        kernel: ur_kernel_handle_t, index: u32,
        _properties: In<ur_kernel_arg_sampler_properties_t>, sampler: ur_sampler_handle_t
    ) {
        set(kernel.get()?, index, Given::Word(sampler.get()?.word()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_parameter_keeps_the_last_value_that_fitted_it(
            shapes in vec((1..6u32, 0..3u32), 0..4),
            calls in vec((0..5usize, vec(prop_oneof![Just(0), any::<u8>()], 1..8)), 0..24),
        ) {
            let (mut params, mut expected) = (Vec::new(), Vec::new());
            for (size_bytes, gap_bytes) in shapes {
                let offset_bytes = expected.len() as u32 + gap_bytes;
                params.push(Param { offset_bytes, size_bytes });
                expected.resize((offset_bytes + size_bytes) as usize, 0);
            }
            let (mut arguments, mut is_set) = (Arguments::new(&params), vec![false; params.len()]);
            for (index, value) in calls {
                let needed_bytes = value.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1);
                let fitting = needed_bytes as u32..=value.len() as u32;
                let param = params.get(index).filter(|param| fitting.contains(&param.size_bytes));
                let outcome = arguments.set(index as u32, Given::Bytes(&value));
                prop_assert_eq!(outcome.is_ok(), param.is_some());
                if let Some(param) = param {
                    let (start, length) = (param.offset_bytes as usize, param.size_bytes as usize);
                    expected[start..start + length].copy_from_slice(&value[..length]);
                    is_set[index] = true;
                }
                prop_assert_eq!(&*arguments.values, &*expected);
                prop_assert_eq!(arguments.list(&mut List::new()).is_ok(), !is_set.contains(&false));
            }
        }
    }
}
