//! Allocations, copies and memsets. Bounds are checked when work is queued and again when it runs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::code::*;
use crate::state::{Call, Instance, Outcome, require};
use crate::streams::{Step, Work};
use crate::table::entry_points;

/// Freed memory keeps its addresses until this much more has been freed, so a late use is known.
const QUARANTINE_BYTES: usize = 64 << 20;

/// The bytes of a new allocation that are not zero, as a driver's need not be.
const DIRTY_BYTES: usize = 16 << 20;

/// The driver's allocations can each start a texture.
const ALIGN_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Device(usize),
    Managed,
    Pinned,
}

pub(crate) struct Allocation {
    pub(crate) kind: Kind,
    /// The device whose context made it.
    device: usize,
    pub(crate) bytes: usize,
    /// The pool that counts it as used.
    pub(crate) pool: Option<u64>,
    freed: bool,
    /// Its owner has done with it, though a fault may keep its free from running.
    pub(crate) given_back: bool,
    /// Has slack for alignment, and as a gap in which an overrun is still recognised.
    storage: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Memory {
    allocations: BTreeMap<u64, Allocation>,
    quarantine: VecDeque<(u64, usize)>,
}

impl Memory {
    pub(crate) fn live(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.values().filter(|allocation| !allocation.freed)
    }

    pub(crate) fn get_live(&mut self, address: u64) -> Option<&mut Allocation> {
        self.allocations.get_mut(&address).filter(|allocation| !allocation.freed)
    }

    /// Marks a live allocation as freed.
    pub(crate) fn quarantine(&mut self, address: u64) {
        let Some(found) = self.allocations.get_mut(&address) else { return };
        found.freed = true;
        self.quarantine.push_back((address, found.bytes + 4096));
        while self.quarantine.iter().skip(1).map(|(_, bytes)| bytes).sum::<usize>()
            > QUARANTINE_BYTES
        {
            self.quarantine.pop_front().and_then(|(oldest, _)| self.allocations.remove(&oldest));
        }
    }

    /// Pins the caller's own memory, which is told by having no storage.
    pub(crate) fn register(&mut self, address: u64, bytes: usize) {
        let (kind, storage) = (Kind::Pinned, Vec::new());
        let registered = Allocation {
            kind,
            device: 0,
            bytes,
            pool: None,
            freed: false,
            given_back: false,
            storage,
        };
        self.allocations.insert(address, registered);
    }

    pub(crate) fn unregister(&mut self, address: u64) -> bool {
        self.get_live(address).is_some_and(|found| found.storage.is_empty())
            && self.allocations.remove(&address).is_some()
    }

    pub(crate) fn is_registered(&self, address: u64) -> bool {
        let last = self.allocations.range(..=address).next_back();
        last.is_some_and(|(start, it)| it.storage.is_empty() && address < start + it.bytes as u64)
    }

    fn used_bytes(&self, kind: Kind) -> usize {
        self.live().filter(|other| other.kind == kind).map(|other| other.bytes).sum()
    }

    /// The kind of a range, or `None` for memory that is not the driver's.
    fn find(&self, address: u64, bytes: usize) -> Result<Option<Kind>, String> {
        let Some((start, found)) = self.allocations.range(..=address).next_back() else {
            return Ok(None);
        };
        let offset = (address - start) as usize;
        if offset >= found.bytes + found.storage.len().min(ALIGN_BYTES) {
            Ok(None)
        } else if found.freed {
            Err(format!("{bytes} bytes at {address:#x} are used after their free"))
        } else if offset.saturating_add(bytes) > found.bytes {
            Err(format!(
                "{bytes} bytes at offset {offset} overrun an allocation of {}",
                found.bytes
            ))
        } else {
            Ok(Some(found.kind))
        }
    }
}

impl Instance {
    /// Runs `access` on a range that the device touches, while no one can free it.
    pub(crate) fn touch<T>(
        &self,
        address: u64,
        bytes: usize,
        access: impl FnOnce(*mut u8) -> T,
    ) -> Outcome<T> {
        let mut state = self.state.lock();
        let what = match state.memory.find(address, bytes) {
            Ok(Some(_)) => return Ok(access(address as *mut u8)),
            Ok(None) => format!("the device touched {address:#x}, which is not allocated"),
            Err(what) => what,
        };
        Err(state.violation(ILLEGAL_ADDRESS, what))
    }
}

/// One side of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Side {
    pub(crate) address: u64,
    pub(crate) pitch_bytes: usize,
}

impl Side {
    fn extent_bytes(self, row_bytes: usize, rows: usize) -> usize {
        self.pitch_bytes * (rows - 1) + row_bytes
    }

    /// # Safety
    /// The rows are readable.
    unsafe fn gather(self, row_bytes: usize, rows: usize) -> Vec<u8> {
        let mut data = Vec::with_capacity(row_bytes * rows);
        for row in 0..rows {
            let start = (self.address as usize + row * self.pitch_bytes) as *const u8;
            // SAFETY: the caller vouches for it.
            data.extend_from_slice(unsafe { std::slice::from_raw_parts(start, row_bytes) });
        }
        data
    }

    /// # Safety
    /// The rows are writable.
    unsafe fn scatter(self, row_bytes: usize, data: &[u8]) {
        for (row, bytes) in data.chunks(row_bytes).enumerate() {
            let start = (self.address as usize + row * self.pitch_bytes) as *mut u8;
            // SAFETY: the caller vouches for it.
            unsafe { start.copy_from(bytes.as_ptr(), row_bytes) };
        }
    }
}

/// Half of a `CUDA_MEMCPY2D`.
#[repr(C)]
struct Side2D {
    origin: [usize; 2],
    memory_type: u32,
    host: usize,
    device: u64,
    array: usize,
    pitch_bytes: usize,
}

#[repr(C)]
pub(crate) struct Copy2D {
    src: Side2D,
    dst: Side2D,
    row_bytes: usize,
    rows: usize,
}

impl Call<'_> {
    pub(crate) fn allocate(&mut self, kind: Kind, bytes: usize) -> Outcome<u64> {
        require(bytes > 0)?;
        if bytes > self.instance.config.memory_bytes - self.state.memory.used_bytes(kind) {
            return Err(OUT_OF_MEMORY);
        }
        let mut storage = vec![0; bytes + 2 * ALIGN_BYTES];
        let start = storage.as_mut_ptr();
        // SAFETY: the storage is longer than that.
        unsafe { start.write_bytes(0xcd, bytes.min(DIRTY_BYTES) + ALIGN_BYTES) };
        let address = (start as usize).next_multiple_of(ALIGN_BYTES) as u64;
        let allocation = Allocation {
            kind,
            device: self.device,
            bytes,
            pool: None,
            freed: false,
            given_back: false,
            storage,
        };
        self.state.memory.allocations.insert(address, allocation);
        Ok(address)
    }

    fn free(&mut self, address: u64, kinds: &[Kind]) -> Outcome {
        self.check_no_capture()?;
        self.stall_before_free();
        let found = self.state.memory.get_live(address);
        if !found.is_some_and(|found| kinds.contains(&found.kind) || found.pool.is_some()) {
            return Err(self.misuse(INVALID_VALUE, "no live allocation of this kind starts there"));
        }
        self.state.memory.quarantine(address);
        Ok(())
    }

    pub(crate) fn kind(&mut self, address: u64, bytes: usize) -> Outcome<Option<Kind>> {
        require(address != 0)?;
        self.state.memory.find(address, bytes).map_err(|what| self.misuse(INVALID_VALUE, &what))
    }

    /// As on the driver, ordinary host memory is read before the call returns, and a copy to it or
    /// within the host blocks. On HIP, one that touches ordinary memory does, and no other.
    pub(crate) fn copy(
        &mut self,
        stream: u64,
        dst: Side,
        src: Side,
        row_bytes: usize,
        rows: usize,
    ) -> Outcome {
        if row_bytes == 0 || rows == 0 {
            return Ok(());
        }
        let [dst_bytes, src_bytes] = [dst, src].map(|side| side.extent_bytes(row_bytes, rows));
        let (to, from) = (self.kind(dst.address, dst_bytes)?, self.kind(src.address, src_bytes)?);
        let on_host = |kind| matches!(kind, None | Some(Kind::Pinned));
        // SAFETY: the caller vouches for memory that is not the driver's.
        let staged = from.is_none().then(|| unsafe { src.gather(row_bytes, rows) });
        let work = self.copy_work(dst, src, [row_bytes, rows], staged)?;
        self.submit(stream, Step::Run(work))?;
        let blocks = match self.instance.config.hip {
            Some(_) => from.is_none(),
            None => on_host(to) && on_host(from),
        };
        if to.is_none() || blocks { self.wait_for_stream(stream) } else { Ok(()) }
    }

    /// A copy that reads its source when it runs, unless that has been `staged`.
    pub(crate) fn copy_work(
        &mut self,
        dst: Side,
        src: Side,
        [row_bytes, rows]: [usize; 2],
        staged: Option<Vec<u8>>,
    ) -> Outcome<Work> {
        let [dst_bytes, src_bytes] = [dst, src].map(|side| side.extent_bytes(row_bytes, rows));
        let (to, from) = (self.kind(dst.address, dst_bytes)?, self.kind(src.address, src_bytes)?);
        Ok(Arc::new(move |instance: &Arc<Instance>| {
            // SAFETY: `touch` has checked the range, or the caller vouches for it.
            let read = || unsafe { src.gather(row_bytes, rows) };
            let data = match (&staged, from) {
                (Some(staged), _) => staged,
                (None, Some(_)) => &instance.touch(src.address, src_bytes, |_| read())?,
                (None, None) => &read(),
            };
            // SAFETY: as above.
            let write = || unsafe { dst.scatter(row_bytes, data) };
            match to {
                Some(_) => instance.touch(dst.address, dst_bytes, |_| write())?,
                None => write(),
            }
            Ok(())
        }))
    }

    fn memset(&mut self, stream: u64, dst: u64, value: &[u8], count: usize) -> Outcome {
        let work = self.memset_work(dst, value, count)?;
        self.submit(stream, Step::Run(work))
    }

    pub(crate) fn memset_work(&mut self, dst: u64, value: &[u8], count: usize) -> Outcome<Work> {
        let (value, bytes) = (value.to_vec(), value.len() * count);
        require(dst.is_multiple_of(value.len() as u64) && self.kind(dst, bytes)?.is_some())?;
        let work = move |instance: &Arc<Instance>| {
            let data = value.repeat(count);
            // SAFETY: `touch` has checked the range.
            instance.touch(dst, bytes, |start| unsafe { start.copy_from(data.as_ptr(), bytes) })
        };
        Ok(Arc::new(work))
    }
}

entry_points!(
    #[needs(Context)]
    fn cuMemGetInfo_v2(call: &mut Call, free: &mut usize, total: &mut usize) -> Outcome {
        *total = call.instance.config.memory_bytes;
        *free = *total - call.state.memory.used_bytes(Kind::Device(call.device));
        Ok(())
    }

    #[needs(NoCapture)]
    fn cuMemAlloc_v2(call: &mut Call, address: &mut u64, bytes: usize) -> Outcome {
        *address = call.allocate(Kind::Device(call.device), bytes)?;
        Ok(())
    }

    #[needs(NoCapture)]
    fn cuMemAllocManaged(call: &mut Call, address: &mut u64, bytes: usize, flags: u32) -> Outcome {
        require(matches!(flags, 1 | 2))?;
        *address = call.allocate(Kind::Managed, bytes)?;
        Ok(())
    }

    #[needs(NoCapture)]
    fn cuMemHostAlloc(call: &mut Call, address: &mut u64, bytes: usize, flags: u32) -> Outcome {
        if flags & 1 == 0 {
            return Err(
                call.misuse(INVALID_VALUE, "only portable pinned memory serves both devices")
            );
        }
        *address = call.allocate(Kind::Pinned, bytes)?;
        Ok(())
    }

    #[needs(CleanUp)]
    fn cuMemFree_v2(call: &mut Call, address: u64) -> Outcome {
        call.free(address, &[Kind::Device(call.device), Kind::Managed])
    }

    #[needs(CleanUp)]
    fn cuMemFreeHost(call: &mut Call, address: u64) -> Outcome {
        call.free(address, &[Kind::Pinned])
    }

    #[needs(Context)]
    fn cuPointerGetAttributes(
        call: &mut Call,
        count: u32,
        attributes: *const u32,
        values: *const *mut u8,
        address: u64,
    ) -> Outcome {
        // Any address may be asked about, also one that has been freed.
        let kind = call.state.memory.find(address, 1).unwrap_or(None);
        let found = kind.and(call.state.memory.allocations.range(..=address).next_back());
        let (start, bytes, device) =
            found.map_or((0, 0, -2), |(start, it)| (*start, it.bytes as u64, it.device as i64));
        let memory_type = kind.map_or(0, |kind| if kind == Kind::Pinned { 1 } else { 2 });
        let is_moved =
            !call.instance.config.reaches_registered && call.state.memory.is_registered(address);
        let for_kernels = kind.map_or(0, |_| address | u64::from(is_moved) << 60);
        for index in 0..count as usize {
            // SAFETY: the caller gives `count` attributes, and an output for each.
            let (attribute, output) = unsafe { (*attributes.add(index), *values.add(index)) };
            let (value, value_bytes) = match attribute {
                2 => (memory_type, 4),                            // MEMORY_TYPE
                3 => (for_kernels, 8),                            // DEVICE_POINTER
                8 => (u64::from(kind == Some(Kind::Managed)), 4), // IS_MANAGED
                9 => (device as u64, 4),                          // DEVICE_ORDINAL
                11 => (start, 8),                                 // RANGE_START_ADDR
                12 => (bytes, 8),                                 // RANGE_SIZE
                _ => return Err(INVALID_VALUE),
            };
            // SAFETY: the output has its attribute's size.
            unsafe { output.copy_from(value.to_le_bytes().as_ptr(), value_bytes) };
        }
        Ok(())
    }

    #[needs(Context)]
    fn cuMemcpyAsync(call: &mut Call, dst: u64, src: u64, bytes: usize, stream: u64) -> Outcome {
        let [dst, src] = [dst, src].map(|address| Side { address, pitch_bytes: bytes });
        call.copy(stream, dst, src, bytes, 1)
    }

    #[needs(Context)]
    fn cuMemcpy2DAsync_v2(call: &mut Call, copy: &Copy2D, stream: u64) -> Outcome {
        const UNIFIED: u32 = 4;
        let config = &call.instance.config;
        let side = |side: &Side2D| {
            require(side.memory_type == UNIFIED && side.origin == [0, 0])?;
            require((copy.row_bytes..=config.max_pitch_bytes).contains(&side.pitch_bytes))?;
            Outcome::Ok(Side { address: side.device, pitch_bytes: side.pitch_bytes })
        };
        require(copy.rows <= config.max_rows)?;
        call.copy(stream, side(&copy.dst)?, side(&copy.src)?, copy.row_bytes, copy.rows)
    }

    #[needs(Context)]
    fn cuMemsetD8Async(call: &mut Call, dst: u64, value: u8, count: usize, stream: u64) -> Outcome {
        call.memset(stream, dst, &[value], count)
    }

    #[needs(Context)]
    fn cuMemsetD16Async(
        call: &mut Call,
        dst: u64,
        value: u16,
        count: usize,
        stream: u64,
    ) -> Outcome {
        call.memset(stream, dst, &value.to_le_bytes(), count)
    }

    #[needs(Context)]
    fn cuMemsetD32Async(
        call: &mut Call,
        dst: u64,
        value: u32,
        count: usize,
        stream: u64,
    ) -> Outcome {
        call.memset(stream, dst, &value.to_le_bytes(), count)
    }
);
