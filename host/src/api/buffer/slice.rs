//! Ranges of a buffer. A `SliceMut` borrows its range alone, so the host has no view of that meanwhile.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;
use strandline_core::Access;

use super::{Allocation, Buffer, BufferUse};
use crate::{Address, Error, ErrorKind, Result};

/// A range of a [`Buffer`] that commands may read.
#[derive(Clone, Copy)]
pub struct Slice<'a, T> {
    allocation: &'a Allocation,
    address: Address,
    len: usize,
    elements: PhantomData<&'a [T]>,
}

/// A range of a [`Buffer`] that commands may write.
#[derive(Debug)]
pub struct SliceMut<'a, T>(Slice<'a, T>);

/// A range of a [`Buffer`] that one launch may take as several arguments, to work in place. It counts as
/// written. A [typed kernel](crate::TypedKernel) takes it where it says [`MayAlias`](crate::MayAlias).
///
/// A CPU kernel that has it as both an `In` and an `Out` reads the values from before the launch.
#[derive(Clone, Copy, Debug)]
pub struct Alias<'a, T>(pub(crate) Slice<'a, T>);

impl<'a, T: Pod> Slice<'a, T> {
    #[inline]
    pub(crate) fn new(allocation: &'a Allocation, len: usize) -> Self {
        Self { allocation, address: allocation.address, len, elements: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its native address: see [`Buffer::address`].
    pub fn address(&self) -> Address {
        self.allocation.expose();
        self.address
    }

    /// Its address for launches that declare it: see [`Buffer::kernel_address`].
    pub fn kernel_address(&self) -> Address {
        self.address
    }

    /// A range of this range.
    ///
    /// # Errors
    /// The range is out of bounds.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&before) => before as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len as u128,
        };
        if start > end || end > self.len as u128 {
            let message = format!("the range {start}..{end} is not within {} elements", self.len);
            return Err(Error::new(ErrorKind::InvalidValue, message));
        }
        Ok(self.part(start as usize, (end - start) as usize))
    }

    fn part(self, start: usize, len: usize) -> Self {
        Self { address: self.address.offset((start * size_of::<T>()) as u64), len, ..self }
    }

    /// The elements before `middle`, and the rest.
    ///
    /// # Errors
    /// `middle` is past the end.
    pub fn split_at(self, middle: usize) -> Result<(Self, Self)> {
        Ok((self.slice(..middle)?, self.slice(middle..)?))
    }

    /// Its consecutive ranges of `len` elements, of which the last may be shorter.
    ///
    /// # Errors
    /// `len` is 0.
    pub fn chunks(
        self,
        len: usize,
    ) -> Result<impl DoubleEndedIterator<Item = Self> + ExactSizeIterator> {
        if len == 0 {
            return Err(Error::new(ErrorKind::InvalidValue, "a chunk needs at least one element"));
        }
        Ok((0..self.len).step_by(len).map(move |start| self.part(start, len.min(self.len - start))))
    }

    /// The same memory as elements of another type.
    ///
    /// # Errors
    /// It is not a whole number of those, or is not aligned for them.
    pub fn cast<U: Pod>(self) -> Result<Slice<'a, U>> {
        let Self { allocation, address, len, .. } = self;
        let (bytes, size, align) = (len * size_of::<T>(), size_of::<U>(), align_of::<U>());
        let flaw = if bytes.checked_rem(size) != Some(0) {
            format!("its size, {bytes} bytes, is not a multiple of {size}")
        } else if bytes > 0 && !address.0.is_multiple_of(align as u64) {
            format!("it is at {address:?}, which is not a multiple of {align}")
        } else {
            return Ok(Slice { allocation, address, len: bytes / size, elements: PhantomData });
        };
        let (from, to) = (std::any::type_name::<T>(), std::any::type_name::<U>());
        Err(Error::new(ErrorKind::InvalidValue, format!("cannot cast {from} to {to}: {flaw}")))
    }

    #[inline]
    pub(crate) fn buffer_use(&self) -> BufferUse<'a> {
        let bytes = (self.len * size_of::<T>()) as u64;
        BufferUse {
            allocation: self.allocation,
            address: self.address,
            bytes,
            access: Access::Read,
            overwrites: false,
        }
    }
}

impl<'a, T: Pod> SliceMut<'a, T> {
    #[inline]
    pub(crate) fn new(whole: Slice<'a, T>) -> Self {
        Self(whole)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// The same range, to read, and to ask for its address.
    pub fn as_slice(&self) -> Slice<'_, T> {
        self.0
    }

    /// The same range for a while, to give to a method that would use this one up.
    pub fn reborrow(&mut self) -> SliceMut<'_, T> {
        SliceMut(self.0)
    }

    /// A range of this range.
    ///
    /// # Errors
    /// The range is out of bounds.
    pub fn slice_mut(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// The elements before `middle` and the rest, so that one command can use both.
    ///
    /// # Errors
    /// `middle` is past the end.
    pub fn split_at(self, middle: usize) -> Result<(Self, Self)> {
        self.0.split_at(middle).map(|(head, tail)| (Self(head), Self(tail)))
    }

    /// [`split_at`](Self::split_at), which only borrows it.
    pub fn split_at_mut(&mut self, middle: usize) -> Result<(SliceMut<'_, T>, SliceMut<'_, T>)> {
        self.reborrow().split_at(middle)
    }

    /// Its ranges of `len` elements: see [`Slice::chunks`].
    pub fn chunks_mut(
        self,
        len: usize,
    ) -> Result<impl DoubleEndedIterator<Item = Self> + ExactSizeIterator> {
        Ok(self.0.chunks(len)?.map(Self))
    }

    /// The same memory as elements of another type: see [`Slice::cast`].
    pub fn cast<U: Pod>(self) -> Result<SliceMut<'a, U>> {
        self.0.cast().map(SliceMut)
    }

    /// The same range, to be both a kernel's input and its output.
    pub fn alias(self) -> Alias<'a, T> {
        Alias(self.0)
    }

    #[inline]
    pub(crate) fn buffer_use(&self) -> BufferUse<'a> {
        self.0.buffer_use().writing()
    }
}

impl<'a, T: Pod> From<&'a Buffer<T>> for Slice<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.as_slice()
    }
}

impl<'a, T: Pod> From<&Slice<'a, T>> for Slice<'a, T> {
    fn from(slice: &Self) -> Self {
        *slice
    }
}

impl<'a, T: Pod> From<&'a SliceMut<'_, T>> for Slice<'a, T> {
    fn from(slice: &'a SliceMut<'_, T>) -> Self {
        slice.0
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for SliceMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.as_slice_mut()
    }
}

impl<'a, T: Pod> From<&'a mut SliceMut<'_, T>> for SliceMut<'a, T> {
    fn from(slice: &'a mut SliceMut<'_, T>) -> Self {
        slice.reborrow()
    }
}

impl<T> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Slice([{}; {}], {:?})", std::any::type_name::<T>(), self.len, self.address)
    }
}
