//! Ranges whose right plan or error is known.

use strandline_core::launch::{
    DeviceLimits, KernelLimits, LaunchError, LaunchErrorKind as Kind, Plan, Planner, Range,
};

/// A planner for an H100.
fn planner(describe: impl FnOnce(&mut KernelLimits)) -> Planner {
    let (mut device, mut kernel) = (DeviceLimits::default(), KernelLimits::default());
    device.compute_units = 132;
    describe(&mut kernel);
    Planner::new(&device, &kernel)
}

fn plan_on(planner: &mut Planner, range: Range) -> Result<Plan, LaunchError> {
    planner.plan(&range, 0, |_| Ok(1024))
}

fn plan(range: Range) -> Result<Plan, LaunchError> {
    plan_on(&mut planner(|_| ()), range)
}

fn shape(range: Range) -> ([u32; 3], [u32; 3]) {
    let plan = plan(range).unwrap();
    (plan.grid, plan.block)
}

#[test]
fn an_exact_range_gets_its_largest_divisor() {
    for (items, block) in [(1000, 1000), (1369, 37), (10_007, 1), (1 << 31, 1024), (1, 1)] {
        assert_eq!(shape(Range::exact(items)), ([items / block, 1, 1], [block, 1, 1]));
    }
    assert_eq!(shape(Range::exact([1920, 1080])).1, [960, 1, 1]);
    assert_eq!(shape(Range::exact([2, 1021])).1, [1, 1021, 1]);
}

#[test]
fn a_padded_range_gets_whole_warps_and_uses_every_unit() {
    assert_eq!(shape(Range::padded(67_108_859)), ([262_144, 1, 1], [256, 1, 1]));
    assert_eq!(shape(Range::padded(10_007)), ([157, 1, 1], [64, 1, 1]));
    assert_eq!(shape(Range::padded(1)), ([1, 1, 1], [32, 1, 1]));
    assert_eq!(shape(Range::padded([1920, 1080])), ([60, 135, 1], [32, 8, 1]));
    assert_eq!(shape(Range::padded([500, 500, 500])).1, [32, 4, 2]);
    assert_eq!(shape(Range::padded([3, 1_000_000])).1, [4, 64, 1]);
    assert_eq!(shape(Range::padded([1_000_000, 1])).1, [256, 1, 1]);
}

#[test]
fn a_huge_range_gets_a_plan_or_a_named_error() {
    for make in [Range::exact as fn(u64) -> Range, Range::padded] {
        assert_eq!(shape(make(1 << 40)), ([1 << 30, 1, 1], [1024, 1, 1]));
        assert_eq!(
            plan(make(1 << 41)).unwrap_err().kind(),
            Kind::Range,
            "2^31 groups are one too many"
        );
    }
    assert_eq!(shape(Range::exact([1024, 1 << 20])).1, [32, 32, 1]);
}

#[test]
fn the_budget_gives_way_only_to_the_grid_limit() {
    let mut planner = planner(|_| ());
    let mut block_x =
        |range| planner.plan(&range, 0, |_| Ok::<_, LaunchError>(96)).unwrap().block[0];
    assert_eq!(block_x(Range::exact(1000)), 50);
    assert_eq!(block_x(Range::padded(1 << 24)), 64);
    assert_eq!(block_x(Range::padded(70u64 << 31)), 96);
    assert_eq!(block_x(Range::padded(1u64 << 40)), 1024);
}

#[test]
fn registers_bound_the_block() {
    let full = Range::groups(1, 1024);
    assert!(plan_on(&mut planner(|kernel| kernel.item_registers = 64), full).is_ok());
    let mut small = planner(|kernel| (kernel.item_registers, kernel.max_block_items) = (64, 512));
    assert_eq!(
        plan_on(&mut small, full),
        Err(LaunchError::BlockTooLarge { items: 1024, limit: 512 })
    );

    let mut hungry = planner(|kernel| (kernel.item_registers, kernel.max_block_items) = (72, 896));
    assert_eq!(hungry.max_block_items(), 896);
    let error = plan_on(&mut hungry, full).unwrap_err();
    assert_eq!(error.kind(), Kind::OutOfResources);
    assert_eq!(
        error.to_string(),
        "1024 items of 72 registers each are over a group's limit of 65536"
    );
    assert_eq!(plan_on(&mut hungry, Range::exact(4096)).unwrap().block, [512, 1, 1]);
}

#[test]
fn a_required_block_is_the_only_one() {
    let mut planner = planner(|kernel| kernel.required_block = Some([8, 4, 1]));
    assert_eq!(plan_on(&mut planner, Range::padded([17, 4])).unwrap().grid, [3, 1, 1]);
    assert_eq!(plan_on(&mut planner, Range::exact([17, 4])).unwrap_err().kind(), Kind::GroupSize);
    let error = plan_on(&mut planner, Range::groups(1, [4, 8])).unwrap_err();
    assert_eq!(error.to_string(), "the block is 4x8x1, but the kernel requires 8x4x1");
}

#[test]
fn an_empty_range_has_no_groups() {
    for range in [Range::exact(0), Range::padded([1u64 << 60, 0]), Range::groups([4, 0], 32)] {
        assert_eq!(shape(range).0, [0; 3]);
    }
}

#[test]
fn an_offset_asks_for_the_other_kernel() {
    let range = Range::exact([64, 64]).offset([0, u32::MAX]);
    assert_eq!(range.global_offset(), Ok(Some([0, u32::MAX, 0])));
    assert!(plan(range).unwrap().needs_offset_kernel());
    assert_eq!(range.offset(0).global_offset(), Ok(None));
    for offset in [[1, 1, 0], [0, 1, 1]] {
        assert_eq!(Range::exact([2; 3]).offset(offset).global_offset(), Ok(Some(offset)));
    }
    assert!(!plan(range.offset(0)).unwrap().needs_offset_kernel());
}

#[test]
fn slices_give_the_same_range_as_arrays() {
    assert_eq!(
        Range::from_slices(&[8usize, 4], Some(&[2, 2]), Some(&[1, 0])),
        Ok(Range::exact([8u32, 4]).block([2u64, 2]).offset(1))
    );
    for sizes in [&[][..], &[1u64; 4]] {
        let error = Range::from_slices(sizes, None, None).unwrap_err();
        assert_eq!(error, LaunchError::Dimensions { dimensions: sizes.len() });
        assert_eq!(error.kind(), Kind::Dimension);
    }
}

#[test]
fn errors_name_the_value_and_the_limit() {
    for (range, kind, words) in [
        (Range::exact(-5), Kind::Range, "along x is -5"),
        (Range::exact(64).block(0), Kind::GroupSize, "0 items along x: it must have 1 to 1024"),
        (Range::groups(1, [1, 1, 65]), Kind::GroupSize, "65 items along z: it must have 1 to 64"),
        (Range::groups(1, [64, 32]), Kind::GroupSize, "2048 items, over the limit of 1024"),
        (Range::exact(100).block(32), Kind::GroupSize, "32 does not divide the exact range of 100"),
        (Range::padded(64).block([8, 8]), Kind::Dimension, "y, but the range is 1-dimensional"),
        (Range::groups([1, 65_536], 1), Kind::Range, "65536 groups of 1 along y, over the limit"),
        (
            Range::exact(1).offset(1u64 << 32),
            Kind::Range,
            "4294967296, over the limit of 4294967295",
        ),
        (Range::exact(1).local_bytes(49_153), Kind::OutOfResources, "49153 bytes of local memory"),
    ] {
        let error = plan(range).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn the_launch_after_too_much_local_memory_works() {
    let mut planner = planner(|kernel| kernel.static_local_bytes = 1024);
    let range = Range::exact(64).local_bytes(47 * 1024);
    let error = LaunchError::LocalMemory { bytes: 49_153, limit_bytes: 49_152 };
    assert_eq!(plan_on(&mut planner, range.local_bytes(47 * 1024 + 1)), Err(error));
    let launch = plan_on(&mut planner, range).unwrap().launch(Default::default(), &[]);
    assert_eq!((launch.grid, launch.block, launch.local_bytes), ([1; 3], [64, 1, 1], 47 * 1024));
}

#[test]
fn occupancy_is_asked_once_for_each_of_the_last_four_sizes() {
    let mut planner = planner(|_| ());
    let mut asked = Vec::new();
    for (items, local_bytes) in (1..).zip([0, 0, 16, 32, 48, 0, 16, 32, 48, 64, 16, 0]) {
        let occupancy = |local_bytes| {
            asked.push(local_bytes);
            Ok::<_, LaunchError>(1024)
        };
        planner.plan(&Range::padded(items), local_bytes, occupancy).unwrap();
    }
    assert_eq!(asked, [0, 16, 32, 48, 64, 0]);
}

#[test]
fn a_failed_occupancy_query_is_returned_and_asked_again() {
    let mut planner = planner(|_| ());
    let mut plan = |answer: Result<u32, Box<dyn std::error::Error>>| {
        planner.plan(&Range::exact(4096), 0, |_| answer).map_err(|error| error.to_string())
    };
    assert_eq!(plan(Err("no context".into())), Err("no context".into()));
    assert_eq!(plan(Ok(128)).unwrap().block, [128, 1, 1]);
}

#[test]
fn an_exact_block_is_the_longest_that_fills_over_half_the_budget_or_else_the_largest() {
    let block = |items: [u32; 3]| {
        let plan = planner(|_| ()).plan(&Range::exact(items), 0, |_| Ok::<_, LaunchError>(16));
        plan.unwrap().block
    };
    assert_eq!(block([9, 5, 1]), [9, 1, 1]);
    assert_eq!(block([8, 3, 1]), [4, 3, 1]);
    assert_eq!(block([3, 2, 3]), [3, 1, 3]);
    assert_eq!(block([2, 1, 8]), [2, 1, 8]);
    assert_eq!(block([7, 7, 1]), [7, 1, 1]);
    assert_eq!(block([3, 7, 1]), [1, 7, 1]);
}

#[test]
fn a_small_range_gets_a_whole_warp_along_its_own_axes() {
    let mut narrow = planner(|kernel| kernel.max_block = [4, 2, 64]);
    let ranges = [Range::padded(1), Range::padded([1, 1]), Range::padded([1, 1, 1])];
    let blocks = ranges.map(|range| plan_on(&mut narrow, range).unwrap().block);
    assert_eq!(blocks, [[4, 1, 1], [4, 2, 1], [4, 2, 4]]);
}

#[test]
fn what_the_grid_limits_force_on_a_block_counts_towards_its_size() {
    // The range needs at least this block to stay within the grid limits.
    let block = |kernel: fn(&mut KernelLimits), [x, y, z]: [u64; 3]| {
        let range = Range::padded([x * i32::MAX as u64, y * 65_535, z * 65_535]);
        plan_on(&mut planner(kernel), range).unwrap().block
    };
    assert_eq!(block(|_| (), [1, 7, 7]), [4, 8, 8]);
    assert_eq!(block(|_| (), [7, 15, 7]), [8, 16, 8]);
    assert_eq!(block(|_| (), [7, 17, 7]), [7, 17, 7]);
    assert_eq!(block(|kernel| kernel.max_block = [4; 3], [3; 3]), [4; 3]);
    assert_eq!(block(|kernel| kernel.max_block = [3, 4, 4], [3; 3]), [3; 3]);
    assert_eq!(block(|kernel| kernel.max_block = [4, 3, 4], [3; 3]), [3; 3]);
    assert_eq!(block(|kernel| kernel.max_block = [4, 4, 3], [3; 3]), [3; 3]);
}

#[test]
fn a_limit_on_the_items_of_an_axis_counts_whole_groups() {
    let mut device = DeviceLimits::default();
    device.max_axis_items = core::num::NonZeroU32::new(1000);
    let planner = &mut Planner::new(&device, &KernelLimits::default());
    let grid = plan_on(planner, Range::groups([10, 500], [100, 2])).map(|plan| plan.grid);
    assert_eq!(grid, Ok([10, 500, 1]));
    let over = LaunchError::GridTooLarge { axis: 1, groups: 334, block_items: 3, limit: 333 };
    assert_eq!(plan_on(planner, Range::groups([10, 334], [100, 3])), Err(over));
}
