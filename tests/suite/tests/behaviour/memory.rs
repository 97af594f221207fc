//! Memory beyond pools: raw copies of every kind, hints, pinning, peers and virtual memory.

use std::mem::ManuallyDrop;

use strandline::memory::{self, Advice, Location, PhysicalMemory, Protection};
use strandline::{
    Address, Buffer, ErrorKind, MemoryKind, Null, Pointer, QueueFlags, Range, Result, Transfer,
};
use strandline_suite::{
    Rig, Target, assert_held, eventually, has_failed_a_call, if_stopped, refused, scenarios,
};

use crate::{KINDS, SOON, numbers};

scenarios! {
    several_transfers_are_one_command,
    a_raw_copy_within_pinned_memory_does_not_block,
    a_copy_within_pinned_memory_follows_held_launches,
    #[needs(EarlyReads)]
    an_ordinary_source_is_not_read_before_the_wait_list_is_done,
    hints_keep_their_place_and_change_no_byte,
    #[needs(Pinning)]
    pinned_host_memory_serves_kernels,
    a_free_on_a_queue_lets_that_queue_reuse_the_memory,
    a_shared_free_waits_for_the_other_device,
    peer_access_can_be_given_and_taken_twice,
    #[needs(VirtualMemory)]
    an_array_grows_in_place,
    #[needs(VirtualMemory, RealDriver)]
    physical_memory_keeps_its_bytes_from_one_mapping_to_the_next,
    #[needs(VirtualMemory)]
    virtual_memory_comes_in_whole_units,
}

fn address_of<T>(values: &mut [T]) -> Address {
    Address(values.as_mut_ptr().expose_provenance() as u64)
}

fn plain(dst: Address, src: Address, bytes: u64) -> Transfer {
    Transfer::new(dst, src, bytes).expect("the sides are apart")
}

/// A range that the scenario is to unpin or release by hand.
fn range_by_hand(address: Address) -> Address {
    if_stopped(move |rig| rig.double().write_off(address.0));
    address
}

/// The four words at `address`, once all work is done.
fn words(rig: &Rig, address: Address) -> Result<[u32; 4]> {
    let mut words = [0; 4];
    rig.device.finish()?;
    // SAFETY: scenarios pass live memory, and the copy ends here.
    unsafe { rig.in_order()?.with_event().copy_raw(&plain(address_of(&mut words), address, 16)) }?
        .wait()?;
    Ok(words)
}

fn several_transfers_are_one_command(rig: &Rig) -> Result {
    let (queue, mut host) = (rig.out_of_order()?, numbers(4));
    for kind in KINDS {
        let (memory, host) = (rig.allocate(kind, 16)?, address_of(&mut host));
        let halves = [plain(memory, host.offset(8), 8), plain(memory.offset(8), host, 8)];
        // SAFETY: the halves are apart, and are done before the memory is read and freed.
        unsafe {
            queue.with_event().copy_raw_all(&halves)?.wait()?;
            queue.with_event().copy_raw_all(&[])?.wait()?;
            assert_eq!(words(rig, memory)?, [3, 4, 1, 2], "{kind:?}");
            rig.device.free(memory)?;
        }
    }
    Ok(())
}

fn a_raw_copy_within_pinned_memory_does_not_block(rig: &Rig) -> Result {
    let (queue, memory) = (rig.in_order()?, rig.allocate(MemoryKind::Pinned, 32)?);
    let gate = rig.hold(&queue)?;
    // SAFETY: the queue orders the two, and the free follows them.
    unsafe {
        queue.submit().fill_raw(memory, 16, &9u32.to_ne_bytes())?;
        assert_held(&queue.with_event().copy_raw(&plain(memory.offset(16), memory, 16))?);
        gate.open();
        assert_eq!(words(rig, memory.offset(16))?, [9; 4]);
        rig.device.free(memory)
    }
}

fn a_copy_within_pinned_memory_follows_held_launches(rig: &Rig) -> Result {
    let queue = rig.queue(QueueFlags::SUBMISSION_BATCHED)?;
    let mut src = Buffer::<u32>::zeroed_in(&queue, MemoryKind::Pinned, 4)?;
    let mut dst = Buffer::<u32>::zeroed_in(&queue, MemoryKind::Pinned, 4)?;
    (0..5).try_for_each(|_| rig.add(queue.submit(), &mut src, 1))?;
    queue.copy(&mut dst, &src)?;
    assert_eq!(queue.to_vec(&dst)?, [5; 4]);
    Ok(())
}

fn an_ordinary_source_is_not_read_before_the_wait_list_is_done(rig: &Rig) -> Result {
    let (queue, other, mut host) = (rig.in_order()?, rig.in_order()?, numbers(4));
    let memory = KINDS.map(|kind| rig.allocate(kind, 16).unwrap());
    let (gate, host) = (rig.gate(), address_of(&mut host));
    let written = rig.wait_at(&gate, other.with_event())?;
    // SAFETY: the copies are refused, or end before the source does.
    unsafe {
        for memory in memory {
            let early = queue.after(&written).by(SOON).copy_raw(&plain(memory, host, 16));
            refused(early, ErrorKind::TimedOut, &[]);
        }
        gate.open();
        for memory in memory {
            queue.after(&written).copy_raw(&plain(memory, host, 16))?;
            assert_eq!(words(rig, memory)?, [1, 2, 3, 4]);
            rig.device.free(memory)?;
        }
    }
    Ok(())
}

fn hints_keep_their_place_and_change_no_byte(rig: &Rig) -> Result {
    let queue = rig.in_order()?;
    for kind in KINDS {
        let memory = rig.allocate(kind, 16)?;
        // SAFETY: the memory is new.
        unsafe { queue.with_event().fill_raw(memory, 16, &5u32.to_ne_bytes()) }?.wait()?;
        rig.device.advise(memory, 16, Advice::ReadMostly(true))?;
        rig.device.advise(memory, 16, Advice::PreferredLocation(Some(Location::Host)))?;
        rig.device.advise(memory, 16, Advice::AccessedBy(Location::Device, false))?;
        queue.submit().prefetch(memory, 16, Location::Device)?;
        queue.submit().prefetch(memory, 0, Location::Device)?;
        let before = queue.marker()?;
        queue.with_event().prefetch(memory, 16, Location::Host)?.wait()?;
        assert!(before.is_done()?);
        assert_eq!(words(rig, memory)?, [5; 4]);
        // SAFETY: its uses are over.
        unsafe { rig.device.free(memory) }?;
    }
    if rig.target == Target::CudaDouble && !has_failed_a_call() {
        let managed_only = [(Some(1), 0), (Some(3), -1), (Some(6), 0), (None, 0), (None, -1)];
        assert_eq!(rig.double().hints(), managed_only);
    }
    Ok(())
}

fn pinned_host_memory_serves_kernels(rig: &Rig) -> Result {
    // Freed by hand, as a call that fails may leave the kernel running.
    let (queue, device, mut host) = (rig.in_order()?, &rig.device, ManuallyDrop::new(numbers(4)));
    let address = address_of(&mut host);
    // SAFETY: the vector outlives its pinning, and the kernel stays within it.
    unsafe {
        refused(memory::pin(device, address, 0, false), ErrorKind::InvalidValue, &["0 bytes"]);
        memory::pin(device, address, 16, false)?;
        if_stopped(move |rig| _ = memory::unpin(&rig.device, address));
        range_by_hand(address);
        let found =
            device.find_foreign(address.offset(4)).map(|it| (it.address, it.bytes, it.kind));
        let known = rig.target != Target::Cpu && (found.is_some() || !has_failed_a_call());
        assert_eq!(found, known.then_some((address, 16, MemoryKind::Pinned)));
        queue.launch(rig.kernel("add"), Range::padded(4), (Pointer(address), Null, 10u32, 4u32))?;
        memory::unpin(device, address)?;
    }
    assert_eq!(ManuallyDrop::into_inner(host), [11, 12, 13, 14]);
    assert_eq!(device.find_foreign(address), None);
    Ok(())
}

fn a_free_on_a_queue_lets_that_queue_reuse_the_memory(rig: &Rig) -> Result {
    let (queue, pool) = (rig.in_order()?, rig.device.pool(MemoryKind::Device));
    let first = rig.by_hand(pool.allocate(1000, 1, &queue)?);
    assert_eq!(rig.device.find_foreign(first), None);
    let gate = rig.hold(&queue)?;
    // SAFETY: nothing uses the memory.
    unsafe {
        queue.free(first)?;
        assert_eq!(pool.allocate(1000, 1, &queue)?, first);
        gate.open();
        queue.free(first)?;
        refused(queue.free(first), ErrorKind::InvalidValue, &["not a live allocation"]);
    }
    assert_eq!(rig.device.find_foreign(first), None);
    Ok(())
}

fn a_shared_free_waits_for_the_other_device(rig: &Rig) -> Result {
    let owner = rig.second_device()?;
    let [idle, busy] = [(); 2].map(|()| {
        let (owner, address) = (owner.clone(), owner.allocate(MemoryKind::Pinned, 512).unwrap());
        // SAFETY: nothing uses the memory.
        if_stopped(move |_| _ = unsafe { owner.free(address) });
        address
    });
    // SAFETY: nothing uses the memory.
    let free = |address| unsafe { owner.free_shared(address, [&owner, &rig.device]) };
    rig.device.finish()?;
    free(idle)?;
    assert_eq!(owner.find(idle), None);
    let gate = rig.hold(&rig.in_order()?)?;
    refused(free(busy.offset(256)), ErrorKind::InvalidValue, &[]);
    free(busy)?;
    std::thread::sleep(SOON);
    assert!(owner.find(busy).is_some());
    gate.open();
    eventually("the memory is freed", || owner.find(busy).is_none());
    Ok(())
}

fn peer_access_can_be_given_and_taken_twice(rig: &Rig) -> Result {
    let (device, peer) = (&rig.device, rig.second_device()?);
    assert!(memory::peer_support(device, device)?.atomics);
    if !memory::peer_support(device, &peer)?.access {
        refused(memory::set_peer_access(device, &peer, true), ErrorKind::Unsupported, &["reach"]);
        return Ok(());
    }
    for allowed in [true, true, false, false] {
        memory::set_peer_access(device, &peer, allowed)?;
        if rig.target == Target::CudaDouble {
            let both_ways =
                [(0, 1), (1, 0)].map(|(from, to)| rig.double().has_peer_access(from, to));
            assert_eq!(both_ways, [allowed, false]);
        }
    }
    Ok(())
}

fn an_array_grows_in_place(rig: &Rig) -> Result {
    let (queue, device) = (rig.queue(QueueFlags::SUBMISSION_BATCHED)?, &rig.device);
    let unit = memory::granularity(device)?;
    let array = range_by_hand(memory::reserve(device, 4 * unit, Address::NULL)?);
    let seam = array.offset(unit - 8);
    let add = || (Pointer(seam), Null, 1u32, 4u32);
    // SAFETY: all uses are within what is mapped at the time, and keep to its protection.
    unsafe {
        for (index, value) in [(0, 7u32), (1, 8)] {
            let part = array.offset(index * unit);
            PhysicalMemory::new(device, unit)?.map(part, 0, unit, Protection::ReadWrite)?;
            queue.submit().fill_raw(part, unit, &value.to_ne_bytes())?;
        }
        (0..3).try_for_each(|_| queue.launch(rig.kernel("add"), Range::padded(4), add()))?;
        memory::protect(device, array, 2 * unit, Protection::ReadOnly)?;
        assert!(queue.is_empty()?);
        assert_eq!(memory::protection(device, array.offset(unit))?, Protection::ReadOnly);
        assert_eq!(words(rig, seam)?, [10, 10, 11, 11]);
        memory::protect(device, array, 2 * unit, Protection::ReadWrite)?;
        (0..3).try_for_each(|_| queue.launch(rig.kernel("add"), Range::padded(4), add()))?;
        memory::unmap(device, array, 2 * unit)?;
        assert!(queue.is_empty()?);
        memory::release(device, array, 4 * unit)
    }
}

fn physical_memory_keeps_its_bytes_from_one_mapping_to_the_next(rig: &Rig) -> Result {
    let (device, unit) = (&rig.device, memory::granularity(&rig.device)?);
    let physical = PhysicalMemory::new(device, unit)?;
    let first = range_by_hand(memory::reserve(device, 2 * unit, Address::NULL)?);
    let second = first.offset(unit);
    // SAFETY: each half is used only while it is mapped.
    unsafe {
        physical.map(first, 0, unit, Protection::ReadWrite)?;
        rig.in_order()?.submit().fill_raw(first, 16, &3u32.to_ne_bytes())?;
        memory::unmap(device, first, unit)?;
        physical.map(second, 0, unit, Protection::ReadOnly)?;
        drop(physical);
        assert_eq!(words(rig, second)?, [3; 4]);
        memory::unmap(device, second, unit)?;
        memory::release(device, first, 2 * unit)
    }
}

fn virtual_memory_comes_in_whole_units(rig: &Rig) -> Result {
    let (device, unit) = (&rig.device, memory::granularity(&rig.device)?);
    let (invalid, limit) = (ErrorKind::InvalidValue, format!("units of {unit}"));
    for bytes in [0, unit + 1] {
        refused(PhysicalMemory::new(device, bytes), invalid, &[&limit]);
        refused(memory::reserve(device, bytes, Address::NULL), invalid, &[&limit]);
    }
    let physical = PhysicalMemory::new(device, unit)?;
    let range = range_by_hand(memory::reserve(device, 2 * unit, Address::NULL)?);
    // SAFETY: the mappings are refused.
    unsafe {
        refused(physical.map(range.offset(1), 0, unit, Protection::ReadOnly), invalid, &[&limit]);
        let beyond = physical.map(range, 0, 2 * unit, Protection::ReadOnly);
        refused(beyond, invalid, &[&format!("has {unit}")]);
        memory::release(device, range, 2 * unit)
    }
}
