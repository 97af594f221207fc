//! The answer to a `ur*GetInfo`, and the checks that all of them share.

use crate::prelude::*;

/// Where a query's answer goes.
pub(crate) struct Info {
    room_bytes: usize,
    value: *mut c_void,
    size: Out<usize>,
}

impl Info {
    /// # Safety
    /// `value` is null, or has room for `room_bytes`.
    pub(crate) unsafe fn new(room_bytes: usize, value: *mut c_void, size: Out<usize>) -> Self {
        Self { room_bytes, value, size }
    }

    /// Whether the caller wants the answer, and not just its size.
    pub(crate) fn wants_value(&self) -> bool {
        !self.value.is_null()
    }

    /// Whether the caller gave a place for the answer, with no room.
    pub(crate) fn has_no_room(&self) -> bool {
        self.wants_value() && self.room_bytes == 0
    }

    /// Fails if no answer could be given, for a query that must know before it looks for one.
    pub(crate) fn check(&self) -> Result {
        let room = self.room_bytes;
        if self.wants_value() {
            return Ok(());
        }
        require!(room == 0, UR_RESULT_ERROR_INVALID_NULL_POINTER, "{room} bytes are at null");
        self.size.check()
    }

    /// Answers with one value. Name its type, which must be that of the specification.
    pub(crate) fn value<T: Copy>(self, value: T) -> Result {
        self.list(&[value])
    }

    /// Answers with a string.
    pub(crate) fn text(self, text: &str) -> Result {
        self.list(&[text.as_bytes(), &[0]].concat())
    }

    /// Answers with an array.
    pub(crate) fn list<T: Copy>(self, values: &[T]) -> Result {
        let (bytes, room) = (size_of_val(values), self.room_bytes);
        if self.value.is_null() {
            return self.check().and_then(|()| self.size.set(bytes));
        }
        require!(
            room >= bytes.max(1),
            UR_RESULT_ERROR_INVALID_SIZE,
            "the answer has {bytes} bytes, and there is room for {room}"
        );
        // SAFETY: there is room, and bytes need no alignment.
        unsafe { self.value.cast::<u8>().copy_from(values.as_ptr().cast(), bytes) };
        self.size.set_optional(bytes);
        Ok(())
    }

    /// Answers by copying each piece to where the caller's array of pointers says, unless to null.
    ///
    /// # Safety
    /// Each of those pointers has room for its piece.
    pub(crate) unsafe fn scatter<'a>(
        self,
        pieces: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Result {
        let mut places = vec![std::ptr::null_mut::<u8>(); pieces.len()];
        if self.wants_value() && self.room_bytes >= size_of_val(&places[..]) {
            for (index, (place, piece)) in places.iter_mut().zip(pieces).enumerate() {
                // SAFETY: the array has this element, and the caller vouches for it.
                unsafe {
                    *place = self.value.cast::<*mut u8>().add(index).read_unaligned();
                    if !place.is_null() {
                        place.copy_from(piece.as_ptr(), piece.len());
                    }
                }
            }
        }
        self.list(&places)
    }

    /// Refuses a query that the specification has, and that we cannot answer.
    pub(crate) fn unsupported(self, name: u32) -> Result {
        fail!(UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION, "query {name} is not supported")
    }

    /// Refuses a query that the specification does not have.
    pub(crate) fn unknown(self, name: u32) -> Result {
        fail!(UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no query {name}")
    }
}
