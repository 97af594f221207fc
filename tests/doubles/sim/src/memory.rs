//! Reserved memory, and who has touched which of its bytes.
//!
//! No address is handed out twice, so a use after free is never taken for a use of a newer block.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use strandline_core::Address;
use strandline_core::driver::MemoryKind;

use crate::clock::{Clock, Job};
use crate::finding::{FindingKind, Findings};

/// Device addresses start here, where no host pointer is.
const DEVICE_BASE: u64 = 0xD000_0000_0000_0000;
const ALIGN_BYTES: u64 = 256;
/// What fresh memory holds, so that nothing can rely on zeroes.
const FRESH_BYTE: u8 = 0xA5;

/// How many touches of one block make a job its leader.
const MANY_TOUCHES: usize = 16;

/// Who touches memory.
#[derive(Clone, Copy)]
pub(crate) enum Actor<'a> {
    /// The host, which has seen this much finish.
    Host(&'a Clock),
    Device(&'a Job),
}

struct Touch {
    job: Job,
    bytes: Range<u64>,
    writes: bool,
}

struct Block {
    kind: MemoryKind,
    bytes: u64,
    /// Atomic because the host may hold pointers into it.
    cells: Vec<AtomicU8>,
    /// From the first cell to the block's address.
    skip_bytes: u64,
    live: bool,
    touches: Vec<Touch>,
    /// The stream and tick of a job that has made many of `touches`, and follows all the others.
    /// Its further ones need no search, so a copy of many rows takes linear time.
    leader: Option<(usize, u64)>,
}

impl Block {
    /// Notes a use, and gives a job that it races with.
    fn note(&mut self, by: Actor<'_>, range: Range<u64>, writes: bool) -> Option<Job> {
        let job = match by {
            Actor::Host(seen) => return self.rival(seen, &range, writes),
            Actor::Device(job) => job,
        };
        let (id, mut rival) = (|job: &Job| (job.stream, job.tick), None);
        if self.leader != Some(id(job)) {
            rival = self.rival(&job.clock, &range, writes);
            // Whatever would race with a use that this one supersedes races with this one.
            self.touches.retain(|old| {
                let inside = range.start <= old.bytes.start && old.bytes.end <= range.end;
                !(inside && (writes || !old.writes) && job.clock.covers(&old.job))
            });
            let recent = self.touches.iter().nth_back(MANY_TOUCHES);
            let leads = recent.is_some_and(|touch| id(&touch.job) == id(job))
                && self.touches.iter().all(|old| job.clock.covers(&old.job));
            self.leader = leads.then(|| id(job));
        }
        self.touches.push(Touch { job: job.clone(), bytes: range, writes });
        rival
    }

    fn rival(&self, clock: &Clock, range: &Range<u64>, writes: bool) -> Option<Job> {
        let rival = self.touches.iter().find(|old| {
            let overlaps = old.bytes.start < range.end && range.start < old.bytes.end;
            overlaps && (writes || old.writes) && !clock.covers(&old.job)
        });
        rival.map(|old| old.job.clone())
    }
}

#[derive(Default)]
pub(crate) struct Memory {
    blocks: BTreeMap<u64, Block>,
    device_extent_bytes: u64,
    pub live_bytes: u64,
}

impl Memory {
    pub fn reserve(&mut self, kind: MemoryKind, bytes: u64) -> Address {
        // Filled in one go, as a byte at a time takes seconds under a sanitizer.
        let fresh =
            Box::into_raw(vec![FRESH_BYTE; (bytes + ALIGN_BYTES) as usize].into_boxed_slice());
        // SAFETY: it has just left its box, and an `AtomicU8` has the layout of a `u8`.
        let cells = unsafe { Box::from_raw(fresh as *mut [AtomicU8]) }.into_vec();
        let start = if kind == MemoryKind::Device {
            DEVICE_BASE + self.device_extent_bytes
        } else {
            cells.as_ptr().expose_provenance() as u64
        };
        self.device_extent_bytes += bytes.next_multiple_of(ALIGN_BYTES) + ALIGN_BYTES;
        self.live_bytes += bytes;
        let address = start.next_multiple_of(ALIGN_BYTES);
        let skip_bytes = address - start;
        let (touches, leader) = Default::default();
        let block = Block { kind, bytes, cells, skip_bytes, live: true, touches, leader };
        self.blocks.insert(address, block);
        Address(address)
    }

    pub fn release(
        &mut self,
        (kind, address, bytes): (MemoryKind, Address, u64),
        seen: &Clock,
        findings: &mut Findings,
    ) {
        let Some(block) = self.blocks.get_mut(&address.0).filter(|block| block.live) else {
            let detail = format!("{address:?} was released, but is not reserved");
            return findings.add(FindingKind::UseAfterFree, detail);
        };
        if (block.kind, block.bytes) != (kind, bytes) {
            let detail = format!(
                "{address:?} is {} bytes of {:?} memory, but was released as {bytes} of {kind:?}",
                block.bytes, block.kind
            );
            findings.add(FindingKind::Contract, detail);
        }
        if let Some(Touch { job, .. }) = block.touches.iter().find(|t| !seen.covers(&t.job)) {
            let detail = format!("{address:?} was released before {job:?} was seen to finish");
            findings.add(FindingKind::UseAfterFree, detail);
        }
        self.live_bytes -= block.bytes;
        (block.live, block.touches) = (false, Vec::new());
        // The cells of the other kinds stay, or the heap would hand their address out again.
        if block.kind == MemoryKind::Device {
            block.cells = Vec::new();
        }
    }

    /// Whether `at` is a device address, or in a block that is or once was reserved.
    #[cfg(feature = "host")]
    pub fn knows(&self, at: Address) -> bool {
        let block = self.blocks.range(..=at.0).next_back();
        at.0 >= DEVICE_BASE || block.is_some_and(|(start, block)| at.0 - start < block.bytes)
    }

    pub fn report_leaks(&self, findings: &mut Findings) {
        for (address, Block { bytes, .. }) in self.blocks.iter().filter(|(_, block)| block.live) {
            findings.add(FindingKind::Leak, format!("{bytes} bytes at {address:#x}"));
        }
    }

    pub fn read(&mut self, by: Actor<'_>, at: Address, to: &mut [u8], findings: &mut Findings) {
        let cells = self.touch(by, at, to.len() as u64, false, findings);
        to.iter_mut().zip(cells).for_each(|(byte, cell)| *byte = cell.load(Relaxed));
    }

    pub fn write(&mut self, by: Actor<'_>, at: Address, from: &[u8], findings: &mut Findings) {
        let cells = self.touch(by, at, from.len() as u64, true, findings);
        cells.iter().zip(from).for_each(|(cell, byte)| cell.store(*byte, Relaxed));
    }

    /// Judges and notes one use. It gets no cells unless all of them are live.
    pub fn touch(
        &mut self,
        by: Actor<'_>,
        at: Address,
        bytes: u64,
        writes: bool,
        findings: &mut Findings,
    ) -> &[AtomicU8] {
        let verb = if writes { "writes" } else { "reads" };
        let what = || match by {
            Actor::Host(_) => format!("the host {verb} {bytes} bytes at {at:?}"),
            Actor::Device(job) => format!("{job:?} {verb} {bytes} bytes at {at:?}"),
        };
        if bytes == 0 {
            return &[];
        }
        let found = self.blocks.range_mut(..=at.0).next_back().and_then(|(start, block)| {
            let range = at.0 - start..(at.0 - start).checked_add(bytes)?;
            (range.end <= block.bytes).then_some((range, block))
        });
        let Some((range, block)) = found else {
            findings.add(FindingKind::OutOfBounds, format!("{}, not all in one block", what()));
            return &[];
        };
        if !block.live {
            findings.add(FindingKind::UseAfterFree, format!("{}, which are released", what()));
            return &[];
        }
        if let Some(job) = block.note(by, range.clone(), writes) {
            findings.add(FindingKind::DataRace, format!("{}, unordered with {job:?}", what()));
        }
        &block.cells[(block.skip_bytes + range.start) as usize..][..bytes as usize]
    }
}

/// One launch of a registered kernel, which stands for all of its work-items.
pub struct KernelRun<'a> {
    /// Work-groups along each axis.
    pub grid: [u32; 3],
    /// Work-items in a group along each axis.
    pub block: [u32; 3],
    /// Local memory for each group.
    pub local_bytes: u32,
    /// The packed arguments.
    pub args: &'a [u8],
    pub(crate) job: &'a Job,
    pub(crate) memory: &'a mut Memory,
    pub(crate) findings: &'a mut Findings,
    pub(crate) fault: Option<String>,
}

impl KernelRun<'_> {
    /// The address that lies `offset_bytes` into the arguments.
    ///
    /// # Panics
    /// The arguments end before its eight bytes do.
    pub fn address(&self, offset_bytes: usize) -> Address {
        let bytes = self.args[offset_bytes..].first_chunk().expect("no address at that offset");
        Address(u64::from_ne_bytes(*bytes))
    }

    /// Reads memory. A range that is not live is a finding, and reads as zeroes.
    pub fn read(&mut self, address: Address, bytes: usize) -> Vec<u8> {
        let mut data = vec![0; bytes];
        self.memory.read(Actor::Device(self.job), address, &mut data, self.findings);
        data
    }

    /// Writes memory. A range that is not live is a finding, and is left alone.
    pub fn write(&mut self, address: Address, data: &[u8]) {
        self.memory.write(Actor::Device(self.job), address, data, self.findings);
    }

    /// Stops the device once the kernel has returned, as [`Sim::fault`](crate::Sim::fault) does.
    /// A host device's errors then quote `cause`.
    pub fn fault(&mut self, cause: &str) {
        self.fault = Some(cause.into());
    }
}

impl std::fmt::Debug for KernelRun<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("KernelRun").field(self.job).finish()
    }
}
