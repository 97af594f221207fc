//! Pools on our engine: their forms, their limits, and when freed bytes are used again.

use std::collections::HashSet;

use strandline::PoolAttribute::*;
use strandline::{
    Address, Buffer, ErrorKind, MemoryKind, Placement, Pool, PoolOptions, PoolRef, Queue, Result,
    SharedPool,
};
use strandline_suite::{Rig, assert_held, refused, scenarios, turns};

use crate::KINDS;

scenarios! {
    every_form_of_every_kind_makes_buffers,
    shared_pools_compare_and_hash_by_identity,
    a_buffer_and_an_address_outlive_every_handle,
    each_device_has_default_pools_of_its_own,
    a_pool_grows_from_its_initial_size_to_its_maximum,
    a_queue_reuses_its_own_free_at_once_and_another_does_not,
    a_full_pool_orders_an_allocation_behind_another_queues_free,
    a_full_pool_orders_a_bare_address_too,
    a_buffer_that_was_never_used_passes_on_its_wait,
    neighbours_freed_on_two_queues_merge,
    memory_for_the_host_waits_for_its_last_use,
    pinned_memory_reserves_about_what_is_asked,
    a_fixed_pool_neither_grows_nor_shrinks,
    out_of_memory_gives_the_whole_state,
    counts_are_exact_and_trimming_keeps_what_is_live,
    the_release_threshold_applies_at_a_finish,
    bad_options_and_attributes_are_refused,
    bad_frees_are_refused_and_change_nothing,
    any_alignment_is_honoured_and_any_address_found,
    threads_never_get_the_same_bytes,
}

pub const MIB: u64 = 1 << 20;
pub const DEVICE: PoolOptions = PoolOptions::new(MemoryKind::Device);

/// A buffer of `bytes` that nothing has used.
pub fn unused(queue: &Queue, place: impl Placement, bytes: u64) -> Result<Buffer<u32>> {
    // SAFETY: the scenarios write what they read.
    unsafe { Buffer::uninit_in(queue, place, bytes as usize / 4) }
}

fn fixed(rig: &Rig, kind: MemoryKind, bytes: u64) -> Result<Pool> {
    Pool::new(&rig.device, PoolOptions::new(kind).initial_bytes(bytes).fixed())
}

pub fn used_and_reserved(pool: &PoolRef) -> Result<(u64, u64)> {
    Ok((pool.attribute(UsedBytes)?, pool.attribute(ReservedBytes)?))
}

fn every_form_of_every_kind_makes_buffers(rig: &Rig) -> Result {
    let queue = rig.in_order()?;
    for kind in KINDS {
        let owned = Pool::new(&rig.device, PoolOptions::new(kind))?;
        let first = Buffer::from_slice_in(&queue, &owned, &[1u32])?;
        let borrowed: &PoolRef = &owned;
        let mut second = Buffer::zeroed_in(&queue, borrowed, 1)?;
        assert_eq!([owned.attribute(UsedBytes)?, borrowed.attribute(UsedBytes)?], [8; 2]);
        let shared = SharedPool::from(owned);
        let mut third = Buffer::zeroed_in(&queue, &shared, 1)?;
        rig.add_from(queue.submit(), &mut second, &first, 2)?;
        rig.add_from(queue.submit(), &mut third, &second, 3)?;
        assert_eq!(queue.to_vec(&third)?, [6]);
        assert_eq!((shared.attribute(UsedBytes)?, shared.kind(), third.kind()), (12, kind, kind));
    }
    Ok(())
}

#[allow(clippy::mutable_key_type, reason = "the hash is of the identity alone")]
fn shared_pools_compare_and_hash_by_identity(rig: &Rig) -> Result {
    let [a, b] = [(); 2].map(|()| Pool::new(&rig.device, DEVICE).map(SharedPool::from));
    let (a, b) = (a?, b?);
    let set = HashSet::from([a.clone(), a.clone(), b.clone()]);
    assert_eq!((set.len(), a.owners(), a == b, *a == *a.clone()), (2, 2, false, true));
    Ok(())
}

fn a_buffer_and_an_address_outlive_every_handle(rig: &Rig) -> Result {
    let (queue, pool) = (rig.in_order()?, SharedPool::from(Pool::new(&rig.device, DEVICE)?));
    let mut buffer = Buffer::from_slice_in(&queue, &pool, &[5u32; 9])?;
    let address = rig.by_hand(pool.allocate(100, 1, None)?);
    drop((pool.clone(), pool));
    rig.add(queue.submit(), &mut buffer, 1)?;
    assert_eq!(queue.to_vec(&buffer)?, [6; 9]);
    drop(buffer);
    assert_eq!(rig.device.find(address).map(|found| found.bytes), Some(100));
    // SAFETY: nothing uses it.
    unsafe {
        rig.device.free(address)?;
        // A pool that still existed would know the address, and call this a double free.
        let error = refused(rig.device.free(address), ErrorKind::InvalidValue, &[]);
        assert!(!error.to_string().contains("pool"), "{error}");
    }
    Ok(())
}

fn each_device_has_default_pools_of_its_own(rig: &Rig) -> Result {
    let (queue, other) = (rig.in_order()?, rig.second_device()?);
    for kind in KINDS {
        let pool = rig.device.pool(kind);
        assert!(pool == rig.device.clone().pool(kind) && pool != other.pool(kind));
        let before_bytes = pool.attribute(UsedBytes)?;
        let _buffer = Buffer::<u8>::zeroed_in(&queue, kind, 77)?;
        assert_eq!(pool.attribute(UsedBytes)?, before_bytes + 77);
        assert_eq!(used_and_reserved(other.pool(kind))?, (0, 0));
        refused(unused(&queue, other.pool(kind), 4), ErrorKind::InvalidValue, &["another device"]);
    }
    Ok(())
}

fn a_pool_grows_from_its_initial_size_to_its_maximum(rig: &Rig) -> Result {
    let pool = Pool::new(&rig.device, DEVICE.initial_bytes(MIB).max_bytes(64 * MIB))?;
    assert_eq!(used_and_reserved(&pool)?, (0, MIB));
    let queue = rig.in_order()?;
    let _all = (0..8).map(|_| unused(&queue, &pool, 8 * MIB)).collect::<Result<Vec<_>>>()?;
    assert_eq!(used_and_reserved(&pool)?, (64 * MIB, 64 * MIB));
    refused(unused(&queue, &pool, 4), ErrorKind::OutOfMemory, &["maximum is 67108864"]);
    Ok(())
}

fn a_queue_reuses_its_own_free_at_once_and_another_does_not(rig: &Rig) -> Result {
    let (ours, other, pool) = (rig.in_order()?, rig.in_order()?, fixed(rig, KINDS[0], 2 * MIB)?);
    let (mut first, gate) = (unused(&ours, &pool, MIB)?, rig.gate());
    rig.add_behind(&gate, ours.submit(), first.slice_mut(..1)?, 1)?;
    let address = first.address();
    drop(first);
    let mut elsewhere = unused(&other, &pool, MIB)?;
    assert_ne!(elsewhere.address(), address);
    other.with_event().fill(&mut elsewhere, 1)?.wait()?;
    assert_eq!(unused(&ours, &pool, MIB)?.address(), address);
    gate.open();
    ours.finish()?;
    assert_eq!(unused(&other, &pool, MIB)?.address(), address);
    Ok(())
}

/// Runs `reuse` while all of a pool is freed, but still to be read by a held kernel of its own
/// queue, and checks that the kernel reads what was there.
fn while_pending(rig: &Rig, reuse: impl FnOnce(&Pool, &Queue) -> Result) -> Result {
    let (reader, writer, pool) = (rig.in_order()?, rig.in_order()?, fixed(rig, KINDS[0], 1024)?);
    let source = Buffer::from_slice_in(&reader, &pool, &[7; 256])?;
    let (mut out, gate) = (Buffer::zeroed(&reader, 256)?, rig.gate());
    rig.add_from_behind(&gate, reader.submit(), &mut out, &source, 1)?;
    drop(source);
    reuse(&pool, &writer)?;
    assert_held(&writer.marker()?);
    gate.open();
    assert_eq!(reader.to_vec(&out)?, [8; 256]);
    Ok(())
}

fn a_full_pool_orders_an_allocation_behind_another_queues_free(rig: &Rig) -> Result {
    while_pending(rig, |pool, queue| Buffer::<u32>::zeroed_in(queue, pool, 256).map(drop))
}

fn a_full_pool_orders_a_bare_address_too(rig: &Rig) -> Result {
    while_pending(rig, |pool, queue| {
        let address = rig.by_hand(pool.allocate(1024, 1, queue)?);
        // SAFETY: the fill stays within it, and is its last use.
        unsafe {
            queue.submit().fill_raw(address, 1024, &[0])?;
            pool.free(address, queue)
        }
    })
}

fn a_buffer_that_was_never_used_passes_on_its_wait(rig: &Rig) -> Result {
    while_pending(rig, |pool, queue| {
        drop(unused(&rig.out_of_order()?, pool, 1024)?);
        Buffer::<u32>::zeroed_in(queue, pool, 256).map(drop)
    })
}

fn neighbours_freed_on_two_queues_merge(rig: &Rig) -> Result {
    let (pool, queues) = (fixed(rig, KINDS[0], 2 * MIB)?, [rig.in_order()?, rig.in_order()?]);
    let (third, gates) = (rig.in_order()?, [rig.gate(), rig.gate()]);
    let halves = [unused(&queues[0], &pool, MIB)?, unused(&queues[1], &pool, MIB)?];
    for ((mut half, queue), gate) in halves.into_iter().zip(&queues).zip(&gates) {
        rig.add_behind(gate, queue.submit(), half.slice_mut(..1)?, 1)?;
    }
    let mut whole = unused(&third, &pool, 2 * MIB)?;
    let filled = third.with_event().fill(&mut whole, 3)?;
    for gate in gates {
        assert_held(&filled);
        gate.open();
    }
    assert!(third.to_vec(&whole)?.iter().all(|&value| value == 3));
    Ok(())
}

fn memory_for_the_host_waits_for_its_last_use(rig: &Rig) -> Result {
    let (queue, pool) = (rig.in_order()?, fixed(rig, MemoryKind::Pinned, 1024)?);
    let (mut out, gate) = (Buffer::zeroed(&queue, 256)?, rig.gate());
    let source = Buffer::from_slice_in(&queue, &pool, &[7; 256])?;
    let read = rig.add_from_behind(&gate, queue.with_event(), &mut out, &source, 1)?;
    drop(source);
    std::thread::scope(|scope| {
        let next = scope.spawn(|| Buffer::from_slice_in(&queue, &pool, &[0u32; 256]));
        assert_held(&read);
        let came_early = next.is_finished();
        gate.open();
        next.join().unwrap().inspect(|_| assert!(!came_early))
    })?;
    assert_eq!(queue.to_vec(&out)?, [8; 256]);
    Ok(())
}

fn pinned_memory_reserves_about_what_is_asked(rig: &Rig) -> Result {
    let pool = Pool::new(&rig.device, PoolOptions::new(MemoryKind::Pinned))?;
    let _buffer = unused(&rig.in_order()?, &pool, 129_500_000)?;
    assert_eq!(used_and_reserved(&pool)?, (129_500_000, 124 * MIB));
    Ok(())
}

fn a_fixed_pool_neither_grows_nor_shrinks(rig: &Rig) -> Result {
    let (queue, pool) = (rig.in_order()?, fixed(rig, KINDS[0], MIB)?);
    refused(unused(&queue, &pool, MIB + 4), ErrorKind::OutOfMemory, &["1048576 reserved"]);
    pool.set_attribute(ReleaseThresholdBytes, 0)?;
    queue.finish()?;
    pool.trim_to(0)?;
    assert_eq!(used_and_reserved(&pool)?, (0, MIB));
    unused(&queue, &pool, MIB).map(drop)
}

fn out_of_memory_gives_the_whole_state(rig: &Rig) -> Result {
    let (queue, pool, gate) = (rig.in_order()?, fixed(rig, KINDS[0], 4096)?, rig.gate());
    let (mut busy, _live) = (unused(&queue, &pool, 512)?, unused(&queue, &pool, 1000)?);
    rig.add_behind(&gate, queue.submit(), &mut busy, 1)?;
    drop(busy);
    let words = ["asked for 3000", "1000 live", "4096 reserved", "512 pending", "block has 2560"];
    refused(unused(&queue, &pool, 3000), ErrorKind::OutOfMemory, &words);
    // More than the device has is refused without waiting for the gate.
    refused(rig.device.allocate(KINDS[0], u64::MAX), ErrorKind::OutOfMemory, &[]);
    refused(rig.device.allocate(KINDS[0], 1 << 50), ErrorKind::OutOfMemory, &[]);
    Ok(())
}

fn counts_are_exact_and_trimming_keeps_what_is_live(rig: &Rig) -> Result {
    let (queue, pool) = (rig.in_order()?, Pool::new(&rig.device, DEVICE)?);
    let small = Buffer::from_slice_in(&queue, &pool, &[9u8; 3])?;
    drop(unused(&queue, &pool, 4 * MIB)?);
    let highs =
        || Result::<_>::Ok((pool.attribute(UsedHighBytes)?, pool.attribute(ReservedHighBytes)?));
    assert_eq!((used_and_reserved(&pool)?, highs()?), ((3, 6 * MIB), (4 * MIB + 3, 6 * MIB)));
    pool.trim_to(3 * MIB)?;
    assert_eq!(used_and_reserved(&pool)?, (3, 6 * MIB));
    pool.trim_to(0)?;
    pool.set_attribute(UsedHighBytes, 0)?;
    assert_eq!((used_and_reserved(&pool)?, highs()?), ((3, 2 * MIB), (0, 6 * MIB)));
    pool.set_attribute(ReservedHighBytes, 0)?;
    assert_eq!((highs()?, queue.to_vec(&small)?), ((0, 0), vec![9; 3]));
    Ok(())
}

fn the_release_threshold_applies_at_a_finish(rig: &Rig) -> Result {
    let pool = Pool::new(&rig.device, DEVICE.release_threshold_bytes(2 * MIB))?;
    let queue = rig.in_order()?;
    drop([(); 2].map(|()| Buffer::<u8>::zeroed_in(&queue, &pool, 2 << 20).unwrap()));
    assert_eq!(used_and_reserved(&pool)?, (0, 4 * MIB));
    queue.finish()?;
    assert_eq!(used_and_reserved(&pool)?, (0, 2 * MIB));
    pool.set_attribute(ReleaseThresholdBytes, 0)?;
    rig.device.finish()?;
    assert_eq!((used_and_reserved(&pool)?, pool.attribute(ReleaseThresholdBytes)?), ((0, 0), 0));
    Ok(())
}

fn bad_options_and_attributes_are_refused(rig: &Rig) -> Result {
    let invalid = ErrorKind::InvalidValue;
    for (options, word) in [
        (
            DEVICE.initial_bytes(2000).max_bytes(1000),
            "2000 bytes is above the pool's maximum of 1000",
        ),
        (DEVICE.initial_bytes(2000).max_bytes(1000).native(), "maximum of 1000"),
        (DEVICE.fixed(), "size of 0 bytes"),
        (DEVICE.initial_bytes(MIB).fixed().native(), "cannot be fixed"),
        (DEVICE.numa_node(3), "NUMA node 3"),
        (PoolOptions::new(MemoryKind::Managed).native().max_bytes(MIB), "no maximum"),
    ] {
        refused(Pool::new(&rig.device, options), invalid, &[word]);
    }
    refused(Pool::new(&rig.device, DEVICE.initial_bytes(1 << 50)), ErrorKind::OutOfMemory, &[]);
    let pool = Pool::new(&rig.device, DEVICE)?;
    refused(pool.set_attribute(UsedHighBytes, 5), invalid, &["5", "reset to 0"]);
    refused(pool.set_attribute(ReservedBytes, 0), invalid, &["read-only"]);
    refused(pool.set_attribute(ReuseAllowOpportunistic, 2), invalid, &["0 or 1"]);
    refused(pool.set_attribute(ReuseAllowOpportunistic, 0), ErrorKind::Unsupported, &["native"]);
    refused(pool.set_access(&rig.device, false), invalid, &["own device"]);
    refused(pool.allocate(8, 48, None), invalid, &["48", "power of two"]);
    assert_eq!(used_and_reserved(&pool)?, (0, 0));
    Ok(())
}

fn bad_frees_are_refused_and_change_nothing(rig: &Rig) -> Result {
    let (queue, pool) = (rig.in_order()?, Pool::new(&rig.device, DEVICE)?);
    let (buffer, live) = (unused(&queue, &pool, 4)?, rig.by_hand(pool.allocate(1000, 1, &queue)?));
    let (freed, foreign) = (rig.by_hand(pool.allocate(1, 1, None)?), rig.allocate(KINDS[0], 1)?);
    // SAFETY: nothing uses any of them.
    unsafe {
        pool.free(freed, None)?;
        for (address, why) in [
            (freed, "already been freed"),
            (foreign, "not from this pool"),
            (live.offset(8), "inside the allocation"),
            (buffer.address(), "belongs to a buffer"),
        ] {
            let words = [&*format!("{address:?}"), why];
            refused(pool.free(address, &queue), ErrorKind::InvalidValue, &words);
        }
        assert_eq!(pool.attribute(UsedBytes)?, 1004);
        pool.free(pool.allocate(0, 1, &queue)?, &queue)?;
        pool.free(live, &queue).and(rig.device.free(foreign))
    }
}

fn any_alignment_is_honoured_and_any_address_found(rig: &Rig) -> Result {
    let pool = Pool::new(&rig.device, DEVICE)?;
    for (direct, align_bytes) in
        [false, true].into_iter().flat_map(|d| (0..24).map(move |s| (d, 1 << s)))
    {
        rig.device.set_direct_allocation(direct);
        let address = rig.by_hand(pool.allocate(300, align_bytes, None)?);
        assert!(address.0.is_multiple_of(align_bytes.max(256)), "{address:?}");
        let find =
            |offset| rig.device.find(address.offset(offset)).map(|at| (at.address, at.bytes));
        assert_eq!(
            [find(0), find(299), find(300)],
            [Some((address, 300)), Some((address, 300)), None]
        );
        // SAFETY: nothing uses it.
        unsafe { pool.free(address, None) }?;
        assert_eq!(pool.find(address), None);
    }
    assert_eq!(rig.device.find(Address(8)), None);
    Ok(())
}

fn threads_never_get_the_same_bytes(rig: &Rig) -> Result {
    let pool = SharedPool::from(fixed(rig, KINDS[0], 24 << 10)?);
    let churn = |thread: u32, pool: SharedPool| {
        let (queue, mut results) = (rig.out_of_order()?, Vec::new());
        for turn in 0..turns(150, 25) {
            let len = 1 + (turn * 37 + thread * 11) % 300;
            let mut scratch = unused(&queue, &pool, u64::from(len) * 4)?;
            queue.fill(&mut scratch, thread * 1000 + turn)?;
            let mut result = unused(&queue, KINDS[0], u64::from(len) * 4)?;
            rig.add_from(queue.submit(), &mut result, &scratch, 1)?;
            results.push((result, thread * 1000 + turn + 1));
        }
        results.iter().try_for_each(|(result, expected)| {
            assert!(queue.to_vec(result)?.iter().all(|value| value == expected));
            Ok(())
        })
    };
    std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|thread| (thread, pool.clone()));
        let threads = threads.map(|(thread, pool)| scope.spawn(move || churn(thread, pool)));
        threads.into_iter().try_for_each(|thread| -> Result { thread.join().unwrap() })
    })?;
    assert_eq!(pool.attribute(UsedBytes)?, 0);
    Ok(())
}
