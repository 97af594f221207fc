//! Whether a copy of ordinary host memory goes through pinned memory, in what pieces, and on how
//! many threads.
//!
//! A [`Plan`]'s pieces cover its copy exactly once. Each thread has a fixed share of the memory
//! that the [`Limits`] allow, so copies that run at once stay within them together.
//!
//! ```
//! use strandline_core::driver::Transfer;
//! use strandline_core::staging::{Limits, Plan};
//! use strandline_core::Address;
//!
//! let copy = |bytes| Transfer::new(Address(1 << 40), Address(1 << 32), bytes);
//! let limits = Limits::new(4, 8 << 20)?;
//! let plan = Plan::new(&copy(256 << 20)?, limits, 0).unwrap();
//! assert_eq!((plan.threads(), plan.memory_bytes()), (4, 8 << 20));
//! assert_eq!(Plan::new(&copy(4096)?, limits, 0), None);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use core::fmt;

use crate::Address;
use crate::driver::Transfer;
use crate::pool::IDLE_NS;

/// A smaller copy is left to the driver: waking threads would cost more than they save.
pub const MIN_COPY_BYTES: u64 = 4 << 20;

/// A thread fills or empties one of its slots while the device works on the other.
pub const SLOTS: usize = 2;

/// Below this, the driver's calls for a piece take longer than its bytes do.
const MIN_PIECE_BYTES: u64 = 256 << 10;
const MAX_PIECE_BYTES: u64 = 4 << 20;
const PAGE_BYTES: u64 = 4096;

/// One thread does no better than the driver.
const MIN_THREADS: u32 = 2;

/// The least that is worth waking one more thread for.
const MIN_THREAD_BYTES: u64 = 2 << 20;

/// Pinning a byte takes about as long as staging saves on so many.
const PAYBACK_BYTES: u64 = 4;

/// On PCIe 5, more threads or memory than this gained nothing.
const DEFAULT_THREADS: u32 = 8;
const DEFAULT_MEMORY_BYTES: u64 = 32 << 20;

/// What all the staged copies of one device may use together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    threads: u32,
    memory_bytes: u64,
}

/// More threads were asked for than [`Limits::MAX_THREADS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyThreads(u32);

impl Limits {
    /// No staging: every copy goes to the driver as it is.
    pub const NONE: Self = Self { threads: 0, memory_bytes: 0 };

    /// The most threads.
    pub const MAX_THREADS: u32 = 64;

    /// At most `threads`, callers included, and `memory_bytes` of pinned memory. A thread needs
    /// 512 KiB, so less memory means fewer threads. With fewer than two, nothing is staged.
    ///
    /// # Errors
    /// `threads` is above [`MAX_THREADS`](Self::MAX_THREADS).
    pub const fn new(threads: u32, memory_bytes: u64) -> Result<Self, TooManyThreads> {
        if threads > Self::MAX_THREADS {
            return Err(TooManyThreads(threads));
        }
        Ok(Self { threads, memory_bytes })
    }

    /// The default for a process that has this many cores.
    pub fn for_cores(cores: usize) -> Self {
        let threads = cores.min(DEFAULT_THREADS as usize) as u32;
        Self { threads, memory_bytes: DEFAULT_MEMORY_BYTES }
    }

    /// The most threads that copy at once, callers included.
    pub const fn threads(self) -> u32 {
        self.threads
    }

    /// The most pinned memory that they hold at once.
    pub const fn memory_bytes(self) -> u64 {
        self.memory_bytes
    }

    /// The threads that there is memory for.
    pub fn usable_threads(self) -> u32 {
        (self.memory_bytes / (SLOTS as u64 * MIN_PIECE_BYTES)).min(self.threads.into()) as u32
    }
}

/// Which side of a copy is ordinary host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The source.
    Upload,
    /// The destination.
    Download,
}

/// One copy, cut into pieces: whole rows where they are short, and parts of one row otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    whole: Transfer,
    threads: u32,
    piece_bytes: u64,
}

impl Plan {
    /// The plan for `transfer` while other copies have `busy_threads`, or `None` if it is to go to
    /// the driver as it is. A planned copy touches host memory at once, so its caller must first
    /// wait for the copy's dependencies.
    pub fn new(transfer: &Transfer, limits: Limits, busy_threads: u32) -> Option<Self> {
        let (bytes, usable_threads) = (transfer.bytes(), limits.usable_threads());
        let free_threads = usable_threads.saturating_sub(busy_threads);
        if bytes < MIN_COPY_BYTES || free_threads < MIN_THREADS {
            return None;
        }
        let threads = (bytes / MIN_THREAD_BYTES).min(free_threads.into());
        let slot_bytes =
            limits.memory_bytes.checked_div(u64::from(usable_threads) * SLOTS as u64)?;
        // Large pieces move fastest, so long as each thread has one for each of its slots.
        let liked_bytes = bytes.checked_div(threads * SLOTS as u64)?.min(MAX_PIECE_BYTES);
        let piece_bytes = liked_bytes.min(slot_bytes) / PAGE_BYTES * PAGE_BYTES;
        let mut whole = *transfer;
        if whole.dst_pitch_bytes.max(whole.src_pitch_bytes) == whole.row_bytes {
            whole = Transfer::new(whole.dst, whole.src, bytes).ok()?;
        }
        Some(Self { whole, threads: threads as u32, piece_bytes })
    }

    /// The threads to use, the caller included. At least two.
    pub const fn threads(&self) -> u32 {
        self.threads
    }

    /// The pinned memory to use.
    pub const fn memory_bytes(&self) -> u64 {
        self.threads as u64 * SLOTS as u64 * self.piece_bytes
    }

    /// The slots of a thread, in pinned memory that starts at `memory`. Each holds any piece.
    pub fn slots(&self, memory: Address, thread: u32) -> [Address; SLOTS] {
        let first = u64::from(thread) * SLOTS as u64;
        core::array::from_fn(|slot| memory.offset((first + slot as u64) * self.piece_bytes))
    }

    /// A piece, as a copy of its own, or `None` past the last.
    pub fn piece(&self, index: u64) -> Option<Transfer> {
        let Self { whole, piece_bytes, .. } = *self;
        let parts = whole.row_bytes.saturating_sub(1).checked_div(piece_bytes)?.checked_add(1)?;
        let rows = piece_bytes.checked_div(whole.row_bytes)?.max(1);
        let row = (index / parts).checked_mul(rows).filter(|&row| row < whole.rows)?;
        let column_bytes = index % parts * piece_bytes;
        let mut piece = whole;
        piece.dst = whole.dst.offset(row * whole.dst_pitch_bytes + column_bytes);
        piece.src = whole.src.offset(row * whole.src_pitch_bytes + column_bytes);
        piece.row_bytes = piece_bytes.min(whole.row_bytes - column_bytes);
        piece.rows = rows.min(whole.rows - row);
        if piece.rows == 1 {
            (piece.dst_pitch_bytes, piece.src_pitch_bytes) = (piece.row_bytes, piece.row_bytes);
        }
        Some(piece)
    }
}

/// The large copies of one device since it last had none for [`IDLE_NS`], by when its pinned memory has
/// gone back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    bytes: u64,
    newest_ns: u64,
}

impl Demand {
    /// Counts a copy, and tells whether staging will have paid for its pinned memory and threads. Until
    /// then the driver is faster. `now_ns` is from a clock that never goes back.
    pub fn pays(&mut self, plan: &Plan, now_ns: u64) -> bool {
        let is_recent = now_ns.saturating_sub(self.newest_ns) < IDLE_NS;
        let before_bytes = if is_recent { self.bytes } else { 0 };
        *self = Self { bytes: before_bytes.saturating_add(plan.whole.bytes()), newest_ns: now_ns };
        self.bytes / PAYBACK_BYTES >= plan.memory_bytes()
    }
}

/// The two copies that take `piece` through `slot`: into it, and out of it.
pub fn legs(piece: &Transfer, slot: Address) -> [Transfer; 2] {
    let (mut first, mut second) = (*piece, *piece);
    (first.dst, first.dst_pitch_bytes) = (slot, piece.row_bytes);
    (second.src, second.src_pitch_bytes) = (slot, piece.row_bytes);
    [first, second]
}

impl fmt::Display for TooManyThreads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} staging threads pass the limit of {}", self.0, Limits::MAX_THREADS)
    }
}

impl core::error::Error for TooManyThreads {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DST: Address = Address(1 << 50);
    const SRC: Address = Address(1 << 40);
    const MIB: u64 = 1 << 20;

    fn plan(bytes: u64, limits: Limits, busy_threads: u32) -> Option<Plan> {
        Plan::new(&Transfer::new(DST, SRC, bytes).unwrap(), limits, busy_threads)
    }

    #[test]
    fn a_copy_is_staged_only_if_it_is_large_and_has_threads_with_memory() {
        let limits = Limits::for_cores(4);
        assert!(plan(MIN_COPY_BYTES, limits, 2).is_some());
        assert_eq!(plan(MIN_COPY_BYTES - 1, limits, 0), None);
        assert_eq!(plan(256 * MIB, limits, 3), None);
        for (threads, memory_bytes) in [(0, u64::MAX), (1, u64::MAX), (8, 0), (8, MIB - 1)] {
            let limits = Limits::new(threads, memory_bytes).unwrap();
            assert_eq!(plan(256 * MIB, limits, 0), None);
        }
    }

    #[test]
    fn staging_pays_once_recent_copies_come_to_four_times_its_memory() {
        let mut demand = Demand::default();
        let mut pays = |(bytes, now_ns)| {
            demand.pays(&plan(bytes * MIB, Limits::for_cores(8), 0).unwrap(), now_ns)
        };
        let often = [0, 1, 2, 3, 4].map(|turn| (8, turn * (IDLE_NS - 1)));
        assert_eq!(often.map(&mut pays), [false, false, false, true, true]);
        let seldom = [(8, 5), (127, 6), (128, 7)].map(|(bytes, turn)| (bytes, turn * IDLE_NS));
        assert_eq!(seldom.map(&mut pays), [false, false, true]);
    }

    #[test]
    fn limits_keep_what_they_are_given_up_to_the_most_threads() {
        let parts = |limits: Limits| (limits.threads(), limits.memory_bytes());
        assert_eq!(parts(Limits::for_cores(100)), (8, 32 * MIB));
        assert_eq!(Limits::new(64, 5).map(parts), Ok((64, 5)));
        let refusal = std::format!("{}", Limits::new(65, 5).unwrap_err());
        assert_eq!(refusal, "65 staging threads pass the limit of 64");
    }

    #[test]
    fn a_thread_gets_2_mib_or_more_in_pieces_as_large_as_its_slots_allow() {
        for (bytes, memory_bytes, threads, piece_bytes) in [
            (4 * MIB, u64::MAX, 2, MIB),
            (6 * MIB + 6, u64::MAX, 3, MIB),
            (256 * MIB, u64::MAX, 8, 4 * MIB),
            (256 * MIB, 32 * MIB, 8, 2 * MIB),
            (256 * MIB, MIB, 2, MIB / 4),
        ] {
            let plan = plan(bytes, Limits::new(8, memory_bytes).unwrap(), 0).unwrap();
            assert_eq!((plan.threads(), plan.piece(0).unwrap().bytes()), (threads, piece_bytes));
        }
    }

    #[test]
    fn rows_with_no_gaps_are_one_run_and_others_are_packed_in_their_slot() {
        let first_piece = |src_pitch| {
            let whole = Transfer::rows((DST, 1000), (SRC, src_pitch), 1000, 1 << 20).unwrap();
            Plan::new(&whole, Limits::for_cores(8), 0).unwrap().piece(0).unwrap()
        };
        assert_eq!(Ok(first_piece(1000)), Transfer::new(DST, SRC, 2 * MIB));
        let (slot, rows) = ((Address(4096), 1000), 2 * MIB / 1000);
        let expected = [(slot, (SRC, 1024)), ((DST, 1000), slot)];
        let expected = expected.map(|(dst, src)| Transfer::rows(dst, src, 1000, rows).unwrap());
        assert_eq!(legs(&first_piece(1024), slot.0), expected);
    }

    proptest! {
        #[test]
        fn pieces_cover_the_copy_once_and_fit_their_share_of_the_limits(
            (row_bytes, rows) in (0..27u32).prop_flat_map(|bits| (1..=1u64 << bits, 1..=(1u64 << 28) >> bits)),
            gaps in prop::array::uniform2(prop_oneof![Just(0), 0..100u64]),
            threads in 0..=Limits::MAX_THREADS,
            memory_bytes in prop_oneof![0..64 * MIB, Just(u64::MAX)],
            busy_threads in 0..4u32,
        ) {
            let [dst_pitch, src_pitch] = gaps.map(|gap| row_bytes + gap);
            let whole = Transfer::rows((DST, dst_pitch), (SRC, src_pitch), row_bytes, rows).unwrap();
            let limits = Limits::new(threads, memory_bytes).unwrap();
            let Some(plan) = Plan::new(&whole, limits, busy_threads) else {
                return Ok(());
            };
            assert!(plan.threads() > 0 && plan.threads() + busy_threads <= threads);
            let share_bytes = plan.memory_bytes() / u64::from(plan.threads());
            assert!(share_bytes * u64::from(limits.usable_threads()) <= memory_bytes);
            let [first, second] = plan.slots(Address(0), plan.threads() - 1);
            let slot_bytes = second.0 - first.0;
            assert_eq!(second.0 + slot_bytes, plan.memory_bytes());

            let mut done_bytes = 0;
            let place = |start: Address, pitch, at| start.offset(at / row_bytes * pitch + at % row_bytes);
            for piece in (0..).map_while(|index| plan.piece(index)) {
                assert!((1..=slot_bytes).contains(&piece.bytes()));
                for at in [0, piece.bytes() - 1] {
                    let (row, column) = (at / piece.row_bytes, at % piece.row_bytes);
                    let dst = piece.dst.offset(row * piece.dst_pitch_bytes + column);
                    let src = piece.src.offset(row * piece.src_pitch_bytes + column);
                    assert_eq!(dst, place(DST, dst_pitch, done_bytes + at));
                    assert_eq!(src, place(SRC, src_pitch, done_bytes + at));
                }
                done_bytes += piece.bytes();
            }
            assert_eq!(done_bytes, whole.bytes());
        }
    }
}
