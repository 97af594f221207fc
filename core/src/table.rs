//! Storage that the caller supplies.

/// A run of slots, addressed by index. The core never allocates: it asks the table for room.
///
/// Slices and arrays are tables of a fixed size, and the operation that finds one full fails with
/// a named error. A host with a heap implements [`grow`](Table::grow), so that it never sees one.
/// Slots must start as `T::default()`, and only the first `u32::MAX - 1` are used.
pub trait Table<T> {
    /// Every slot.
    fn slots(&self) -> &[T];

    /// Every slot, for change.
    fn slots_mut(&mut self) -> &mut [T];

    /// Appends one or more default slots and keeps the others, or returns `false`.
    fn grow(&mut self) -> bool {
        false
    }
}

impl<T> Table<T> for &mut [T] {
    #[inline]
    fn slots(&self) -> &[T] {
        self
    }

    #[inline]
    fn slots_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T, const N: usize> Table<T> for [T; N] {
    #[inline]
    fn slots(&self) -> &[T] {
        self
    }

    #[inline]
    fn slots_mut(&mut self) -> &mut [T] {
        self
    }
}

/// The end of a list of slots that are linked by index.
pub(crate) const NONE: u32 = u32::MAX;

/// The slot at `index`. [`NONE`] finds nothing.
#[inline]
pub(crate) fn slot<T>(table: &impl Table<T>, index: u32) -> Option<&T> {
    table.slots().get(index as usize)
}

/// The slot at `index`, for change.
#[inline]
pub(crate) fn slot_mut<T>(table: &mut impl Table<T>, index: u32) -> Option<&mut T> {
    table.slots_mut().get_mut(index as usize)
}

/// Whether the table has a slot at `index`, which is at most its length, or could grow one.
pub(crate) fn reach<T>(table: &mut impl Table<T>, index: u32) -> bool {
    index < NONE && (slot(table, index).is_some() || table.grow())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It has no slots, and says that it has grown.
    struct Endless;

    impl Table<u8> for Endless {
        fn slots(&self) -> &[u8] {
            &[]
        }

        fn slots_mut(&mut self) -> &mut [u8] {
            &mut []
        }

        fn grow(&mut self) -> bool {
            true
        }
    }

    #[test]
    fn a_slice_is_a_table_of_a_fixed_size() {
        let mut table = &mut [4, 5][..];
        *slot_mut(&mut table, 1).unwrap() = 6;
        assert_eq!([1, 2, NONE].map(|index| slot(&table, index)), [Some(&6), None, None]);
        assert_eq!([1, 2].map(|index| reach(&mut table, index)), [true, false]);
    }

    #[test]
    fn no_table_grows_as_far_as_the_index_that_ends_a_list() {
        assert_eq!([NONE - 1, NONE].map(|index| reach(&mut Endless, index)), [true, false]);
    }
}
