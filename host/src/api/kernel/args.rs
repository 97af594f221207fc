//! What a launch passes to its kernel.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{NoUninit, Pod};

use super::list::Using;
use crate::engine::buffer::BufferUse;
use crate::{Address, Alias, Buffer, Slice, SliceMut};

/// One argument, with its type erased. `Arg::from` takes a buffer, a slice, or an `Option` of one, of
/// which `None` is a null pointer.
#[derive(Clone, Copy)]
pub struct Arg<'a>(pub(crate) ArgKind<'a>);

#[derive(Clone, Copy)]
pub(crate) enum ArgKind<'a> {
    Value {
        bytes: &'a [u8],
        align_bytes: usize,
    },
    Buffer(BufferUse<'a>),
    /// A buffer that the kernel reaches in another way, and so is not passed.
    Used(BufferUse<'a>),
    Address(Address),
    Local {
        bytes: usize,
        align_bytes: usize,
    },
}

impl<'a> Arg<'a> {
    /// A value, given as its bytes and its alignment.
    #[inline]
    pub fn bytes(bytes: &'a [u8], align_bytes: usize) -> Self {
        Self(ArgKind::Value { bytes, align_bytes })
    }

    /// [Local memory](LocalMemory), given as its size and its alignment.
    #[inline]
    pub fn local(bytes: usize, align_bytes: usize) -> Self {
        Self(ArgKind::Local { bytes, align_bytes })
    }

    #[inline]
    pub(crate) fn buffer_use(&self) -> Option<BufferUse<'a>> {
        match self.0 {
            ArgKind::Buffer(buffer_use) | ArgKind::Used(buffer_use) => Some(buffer_use),
            _ => None,
        }
    }
}

macro_rules! from_memory {
    ($($type:ty => |$it:ident| $buffer_use:expr;)*) => {$(
        impl<'a, T: Pod> From<$type> for Arg<'a> {
            #[inline]
            fn from($it: $type) -> Self {
                Self(ArgKind::Buffer($buffer_use))
            }
        }
    )*};
}

from_memory! {
    &'a Buffer<T> => |buffer| buffer.as_slice().buffer_use();
    &'a mut Buffer<T> => |buffer| buffer.as_slice_mut().buffer_use();
    Slice<'a, T> => |slice| slice.buffer_use();
    SliceMut<'a, T> => |slice| slice.buffer_use();
}

impl<'a, Memory: Into<Arg<'a>>> From<Option<Memory>> for Arg<'a> {
    #[inline]
    fn from(memory: Option<Memory>) -> Self {
        memory.map_or(Self(ArgKind::Address(Address::NULL)), Into::into)
    }
}

impl fmt::Debug for Arg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ArgKind::Value { bytes, .. } => write!(f, "a value of {} bytes", bytes.len()),
            ArgKind::Buffer(it) | ArgKind::Used(it) => write!(f, "a buffer of {} bytes", it.bytes),
            ArgKind::Address(address) => write!(f, "the address {address:?}"),
            ArgKind::Local { bytes, .. } => write!(f, "{bytes} bytes of local memory"),
        }
    }
}

/// A null pointer, for a buffer parameter that the kernel can do without.
#[derive(Clone, Copy, Debug)]
pub struct Null;

/// An address as an argument, at the explicit level: the launch is not ordered by it, and does not
/// keep its memory alive.
#[derive(Clone, Copy, Debug)]
pub struct Pointer(pub Address);

/// Local (dynamic shared) memory for each work-group. A GPU kernel gets its offset in dynamic
/// shared memory as a `u32`; a CPU kernel gets a [`cpu::Local`](crate::cpu::Local).
#[derive(Clone, Copy)]
pub struct LocalMemory<T> {
    len: usize,
    elements: PhantomData<fn() -> T>,
}

impl<T: Pod> LocalMemory<T> {
    /// Room for `len` elements, which may be 0.
    pub fn new(len: usize) -> Self {
        Self { len, elements: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T> fmt::Debug for LocalMemory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "local [{}; {}]", std::any::type_name::<T>(), self.len)
    }
}

/// What can be an argument: plain data or a `bool`, `&Buffer` or [`Slice`] to read, `&mut Buffer`,
/// [`SliceMut`] or [`Alias`] to write, [`Null`], [`Pointer`], [`LocalMemory`] and [`Arg`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a kernel's argument",
    note = "pass a buffer as `&buffer` or `&mut buffer`, and a value as a `Pod` type such as `u32`",
    note = "pass an `Option` of a buffer as `Arg::from(option)`"
)]
pub trait AsArg: sealed::AsArg {
    /// The argument.
    fn as_arg(&self) -> Arg<'_>;
}

/// Arguments are read more than once, under a queue's lock, where no user's code may run.
pub(crate) mod sealed {
    pub trait AsArg {
        /// Whether it is an [`Arg`](super::Arg), which can write a buffer that it only shares.
        const ERASED: bool = false;
    }

    pub trait Args {
        /// Whether any of them is.
        const ERASED: bool;
    }
}

impl<T: NoUninit> sealed::AsArg for T {}
#[diagnostic::do_not_recommend]
impl<T: NoUninit> AsArg for T {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        Arg::bytes(bytemuck::bytes_of(self), align_of::<T>())
    }
}

macro_rules! as_arg {
    ($($type:ty $(where $element:ident)? => |$it:ident| $kind:expr;)*) => {$(
        impl$(<$element: Pod>)? sealed::AsArg for $type {}
        impl$(<$element: Pod>)? AsArg for $type {
            #[inline]
            fn as_arg(&self) -> Arg<'_> {
                let $it = self;
                Arg($kind)
            }
        }
    )*};
}

as_arg! {
    &Buffer<T> where T => |buffer| ArgKind::Buffer(buffer.as_slice().buffer_use());
    &mut Buffer<T> where T => |buffer| ArgKind::Buffer(buffer.as_slice().buffer_use().writing());
    Slice<'_, T> where T => |slice| ArgKind::Buffer(slice.buffer_use());
    SliceMut<'_, T> where T => |slice| ArgKind::Buffer(slice.buffer_use());
    &SliceMut<'_, T> where T => |slice| ArgKind::Buffer(slice.as_slice().buffer_use());
    &mut SliceMut<'_, T> where T => |slice| ArgKind::Buffer(slice.buffer_use());
    Alias<'_, T> where T => |alias| ArgKind::Buffer(alias.0.buffer_use().writing());
    Null => |_null| ArgKind::Address(Address::NULL);
    Pointer => |pointer| ArgKind::Address(pointer.0);
    LocalMemory<T> where T => |local| ArgKind::Local {
        bytes: local.len.saturating_mul(size_of::<T>()),
        align_bytes: align_of::<T>(),
    };
}

impl sealed::AsArg for Arg<'_> {
    const ERASED: bool = true;
}

impl AsArg for Arg<'_> {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        *self
    }
}

/// Whether a list has each buffer that it writes by a mutable borrow.
pub(crate) fn borrows_mutably<List: Args>(_: &List) -> bool {
    !List::ERASED
}

/// A list of arguments: a tuple of up to 24 [`AsArg`] values or, of any length, an
/// [`&ArgList`](crate::ArgList) or a slice of [`Arg`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of arguments",
    note = "a list is a tuple, written `(&mut buffer,)` for one argument, or an `&ArgList`"
)]
pub trait Args: sealed::Args {
    /// The arguments, in order.
    fn as_args(&self) -> impl AsRef<[Arg<'_>]>;

    /// Also declares `buffers`, which the kernel reaches through a struct or a table of pointers. They are
    /// ordered and kept alive as arguments are, but not passed.
    /// [`Buffer::kernel_address`] gives their addresses.
    fn uses<Buffers: Args>(self, buffers: Buffers) -> Using<Self, Buffers>
    where
        Self: Sized,
    {
        Using(self, buffers)
    }

    /// Visits the arguments until one fails. A tuple does so with no loop, so that the compiler
    /// sees the kind and size of each.
    #[doc(hidden)]
    #[inline]
    fn try_each<'s, Failure>(
        &'s self,
        visit: impl FnMut(Arg<'s>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.as_args().as_ref().iter().copied().try_for_each(visit)
    }
}

impl sealed::Args for &[Arg<'_>] {
    const ERASED: bool = true;
}

impl Args for &[Arg<'_>] {
    #[inline]
    fn as_args(&self) -> impl AsRef<[Arg<'_>]> {
        *self
    }
}

impl sealed::Args for () {
    const ERASED: bool = false;
}

impl Args for () {
    #[inline]
    fn as_args(&self) -> impl AsRef<[Arg<'_>]> {
        []
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: AsArg, $($rest: AsArg),*> sealed::Args for ($first, $($rest,)*) {
            const ERASED: bool = $first::ERASED $(|| $rest::ERASED)*;
        }

        impl<$first: AsArg, $($rest: AsArg),*> Args for ($first, $($rest,)*) {
            #[inline]
            #[expect(non_snake_case)]
            fn as_args(&self) -> impl AsRef<[Arg<'_>]> {
                let ($first, $($rest,)*) = self;
                [$first.as_arg(), $($rest.as_arg()),*]
            }

            #[inline(always)]
            #[expect(non_snake_case)]
            fn try_each<'s, Failure>(
                &'s self,
                mut visit: impl FnMut(Arg<'s>) -> Result<(), Failure>,
            ) -> Result<(), Failure> {
                let ($first, $($rest,)*) = self;
                visit($first.as_arg())?;
                $(visit($rest.as_arg())?;)*
                Ok(())
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P Q R S T U V W X);
