//! Counted objects behind generation-checked handles: a handle to a dead object finds nothing.

use core::marker::PhantomData;

use crate::table::{NONE, reach, slot, slot_mut};
use crate::{Error, RefCount, Table, TableKind};

/// Names an object in a [`Registry`]. The default handle names none.
///
/// A stale handle is recognised until its slot has been reused 2^32 - 1 times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct Handle {
    /// The slot.
    pub index: u32,
    /// Which of the slot's objects: never 0.
    pub generation: u32,
}

/// One slot of a [`Registry`]'s table.
#[derive(Debug)]
pub struct Entry<T> {
    value: Option<T>,
    owners: RefCount,
    generation: u32,
    next_free: u32,
}

impl<T> Default for Entry<T> {
    fn default() -> Self {
        Self { value: None, owners: RefCount::new(), generation: 0, next_free: NONE }
    }
}

/// Objects of one kind, each with a [`RefCount`]. Every operation but iteration takes constant time.
#[derive(Debug)]
pub struct Registry<T, S> {
    table: S,
    first_free: u32,
    /// Slots from here on have never been used.
    fresh: u32,
    objects: PhantomData<T>,
}

impl<T, S: Table<Entry<T>>> Registry<T, S> {
    /// An empty registry.
    pub const fn new(table: S) -> Self {
        Self { table, first_free: NONE, fresh: 0, objects: PhantomData }
    }

    /// Makes sure that the next [`insert`](Self::insert) succeeds.
    ///
    /// # Errors
    /// The table is full.
    pub fn reserve(&mut self) -> Result<(), Error> {
        let room = self.first_free != NONE || reach(&mut self.table, self.fresh);
        room.then_some(()).ok_or(Error::Full(TableKind::Objects))
    }

    /// Adds an object with one owner.
    ///
    /// # Errors
    /// The table is full.
    pub fn insert(&mut self, value: T) -> Result<Handle, Error> {
        self.reserve()?;
        let reused = self.first_free != NONE;
        let index = if reused { self.first_free } else { self.fresh };
        let entry = slot_mut(&mut self.table, index).ok_or(Error::Full(TableKind::Objects))?;
        if reused {
            self.first_free = entry.next_free;
        } else {
            self.fresh += 1;
        }
        let generation = entry.generation.checked_add(1).unwrap_or(1);
        *entry = Entry { value: Some(value), generation, ..Entry::default() };
        Ok(Handle { index, generation })
    }

    #[inline]
    fn entry(&self, handle: Handle) -> Result<(&T, &RefCount), Error> {
        match slot(&self.table, handle.index) {
            Some(Entry { value: Some(value), owners, generation, .. })
                if *generation == handle.generation =>
            {
                Ok((value, owners))
            }
            _ => Err(Error::StaleHandle),
        }
    }

    /// The object.
    ///
    /// # Errors
    /// The handle is stale, as for every method that takes one.
    #[inline]
    pub fn get(&self, handle: Handle) -> Result<&T, Error> {
        Ok(self.entry(handle)?.0)
    }

    /// The object, for change.
    #[inline]
    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T, Error> {
        slot_mut(&mut self.table, handle.index)
            .filter(|entry| entry.generation == handle.generation)
            .and_then(|entry| entry.value.as_mut())
            .ok_or(Error::StaleHandle)
    }

    /// How many owners the object has.
    pub fn count(&self, handle: Handle) -> Result<u32, Error> {
        Ok(self.entry(handle)?.1.count())
    }

    /// Adds an owner and returns the new count.
    pub fn retain(&self, handle: Handle) -> Result<u32, Error> {
        self.entry(handle)?.1.retain()
    }

    /// Removes an owner. The last one gets the object, and its handles become stale.
    pub fn release(&mut self, handle: Handle) -> Result<Option<T>, Error> {
        if !self.entry(handle)?.1.release()? {
            return Ok(None);
        }
        let entry = slot_mut(&mut self.table, handle.index).ok_or(Error::StaleHandle)?;
        entry.next_free = core::mem::replace(&mut self.first_free, handle.index);
        Ok(entry.value.take())
    }

    /// Every live object, for change.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.table.slots_mut().iter_mut().filter_map(|entry| entry.value.as_mut())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn registry() -> Registry<char, [Entry<char>; 2]> {
        Registry::new(Default::default())
    }

    #[test]
    fn a_handle_dies_with_its_object_and_stays_dead() {
        let mut letters = registry();
        assert_eq!(letters.get(Handle::default()), Err(Error::StaleHandle));
        let a = letters.insert('a').unwrap();
        assert_eq!(letters.retain(a), Ok(2));
        assert_eq!(letters.release(a), Ok(None));
        assert_eq!(letters.count(a), Ok(1));
        assert_eq!(letters.release(a), Ok(Some('a')));
        assert_eq!(letters.release(a), Err(Error::StaleHandle));

        let b = letters.insert('b').unwrap();
        assert_eq!(b.index, a.index);
        assert_eq!(letters.get(a), Err(Error::StaleHandle));
        assert_eq!(letters.get_mut(a), Err(Error::StaleHandle));
        assert_eq!(letters.retain(a), Err(Error::StaleHandle));
        assert_eq!(letters.get(b), Ok(&'b'));
    }

    #[test]
    fn a_full_table_changes_nothing() {
        let mut letters = registry();
        let handles = ['a', 'b'].map(|letter| letters.insert(letter).unwrap());
        assert_eq!(letters.insert('c'), Err(Error::Full(TableKind::Objects)));
        assert!(letters.iter_mut().map(|letter| *letter).eq(['a', 'b']));
        assert_eq!(handles.map(|handle| letters.release(handle)), [Ok(Some('a')), Ok(Some('b'))]);
        assert!(['c', 'd'].iter().all(|&letter| letters.insert(letter).is_ok()));
    }

    #[test]
    fn generations_wrap_past_zero() {
        let mut letters = registry();
        letters.table[0].generation = u32::MAX - 1;
        let last = letters.insert('a').unwrap();
        letters.release(last).unwrap();
        assert_eq!(letters.insert('b'), Ok(Handle { index: 0, generation: 1 }));
        assert_eq!(letters.get(last), Err(Error::StaleHandle));
    }

    #[test]
    fn a_live_object_is_counted_and_can_be_changed() {
        let mut letters = registry();
        let a = letters.insert('a').unwrap();
        *letters.get_mut(a).unwrap() = 'b';
        letters.retain(a).unwrap();
        assert_eq!((letters.get(a), letters.count(a)), (Ok(&'b'), Ok(2)));
        letters.insert('c').unwrap();
        assert_eq!(letters.reserve(), Err(Error::Full(TableKind::Objects)));
    }
}
