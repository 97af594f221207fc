//! Places in time and in memory: the plain values that every other module exchanges.

use core::fmt;

/// A stream's index in its runtime's table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct StreamId(pub u32);

impl StreamId {
    /// The id as a table index.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The number of a command on its stream. The first is 1.
///
/// Numbers go on rising when a stream's slot is reused, and 64 bits last 584 years at a command a
/// nanosecond, so a [`Point`] never comes to mean another command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct Seq(pub u64);

impl Seq {
    /// The number after this one.
    #[inline]
    pub const fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// Whether a 32-bit completion counter, which wraps, has reached this number. Right while the
    /// two are less than 2^31 commands apart.
    #[inline]
    pub const fn reached_by(self, counter: u32) -> bool {
        counter.wrapping_sub(self.0 as u32) < 1 << 31
    }
}

/// The moment at which a stream has finished every command up to `seq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
pub struct Point {
    /// The stream.
    pub stream: StreamId,
    /// The last command covered.
    pub seq: Seq,
}

impl Point {
    /// The point before any command, which is always in the past. It is the default value.
    pub const ORIGIN: Self = Self { stream: StreamId(0), seq: Seq(0) };

    /// Whether this point is before any command.
    #[inline]
    pub const fn is_origin(self) -> bool {
        self.seq.0 == 0
    }
}

/// An address as the device sees it: 64 bits wide on every target.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    /// The null address.
    pub const NULL: Self = Self(0);

    /// The address `bytes` further on, wrapping at the end of the address space.
    #[inline]
    pub const fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapping_counter_keeps_its_order() {
        let past_the_wrap = Seq((1 << 32) + 2);
        assert!(!past_the_wrap.reached_by(u32::MAX));
        assert!(!past_the_wrap.reached_by(1));
        assert!(past_the_wrap.reached_by(2));
        assert!(Seq(u64::from(u32::MAX)).reached_by(2));
    }

    #[test]
    fn a_counter_is_ahead_by_less_than_half_its_range() {
        assert_eq!(
            [1 << 31, (1 << 31) + 1].map(|counter| Seq(1).reached_by(counter)),
            [true, false]
        );
        assert_eq!(Seq(1).next(), Seq(2));
    }

    #[test]
    fn number_zero_of_any_stream_is_before_every_command() {
        let at = |seq| Point { stream: StreamId(3), seq: Seq(seq) };
        assert_eq!([at(0).is_origin(), at(1).is_origin()], [true, false]);
    }
}
