//! Cooperative and cluster launches, and limits that are stated beside a kernel's own.

use proptest::prelude::*;
use strandline_core::launch::*;

fn plan(range: &Range) -> Plan {
    let mut planner = Planner::new(&DeviceLimits::default(), &KernelLimits::default());
    planner.plan(range, 0, |_| Ok::<_, LaunchError>(1024)).unwrap()
}

#[test]
fn a_grid_must_be_whole_clusters_and_fit_if_cooperative() {
    let plan = plan(&Range::groups([4, 6], 32));
    let check = |grouping: Grouping, limit| grouping.check(&plan, || Ok(limit));
    assert_eq!(check(Grouping::new().cluster([2, 3, 1]), 0), Ok(()));
    for cluster_groups in [0, 4] {
        let part = GroupingError::PartCluster { axis: 1, cluster_groups, groups: 6 };
        assert_eq!(check(Grouping::new().cluster([2, cluster_groups, 1]), 0), Err(part));
    }
    let all = Grouping::new().cooperative(true);
    assert_eq!(check(all, 24), Ok(()));
    assert_eq!(check(all, 23), Err(GroupingError::TooManyGroups { groups: 24, limit: 23 }));
}

#[test]
fn stated_limits_only_tighten() {
    let (mut own, mut stated) = (KernelLimits::default(), KernelLimits::default());
    (own.max_block, own.max_block_items, own.item_registers) = ([8, 64, 64], 512, 40);
    (stated.max_block, stated.required_block) = ([16, 4, 64], Some([2, 2, 2]));
    let both = own.within(&stated);
    assert_eq!((both.max_block, both.max_block_items, both.item_registers), ([8, 4, 64], 512, 40));
    assert_eq!(both.required_block, Some([2, 2, 2]));
    assert_eq!(stated.within(&own).max_block_items, 512);
}

#[test]
fn errors_name_the_value_and_the_limit() {
    let part = GroupingError::PartCluster { axis: 2, cluster_groups: 4, groups: 6 };
    assert_eq!(part.to_string(), "a cluster of 4 does not divide the 6 groups along z");
    let many = GroupingError::TooManyGroups { groups: 24, limit: 23 };
    assert_eq!(many.to_string(), "a cooperative launch has 24 groups, and only 23 fit at once");
}

proptest! {
    #[test]
    fn a_block_for_the_share_makes_whole_clusters(
        share in [1u32..2000, 1u32..50], cluster in [1u32..9, 1u32..3],
    ) {
        let grouping = Grouping::new().cluster([cluster[0], cluster[1], 1]);
        let range = Range::exact([share[0] * cluster[0], share[1] * cluster[1]]);
        let range = range.block(plan(&grouping.share(&range).unwrap()).block);
        prop_assert_eq!(grouping.check(&plan(&range), || Ok::<_, GroupingError>(0)), Ok(()));
        prop_assert_eq!(grouping.share(&range), None);
    }
}
