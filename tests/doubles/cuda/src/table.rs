//! The C entry points. A C function has no room to say which double it belongs to, so each exists
//! once for every slot of a fixed table of instances.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::state::{Call, Instance, Needs, Outcome};
use crate::{Config, devices, memory, modules, streams};

const SLOT_COUNT: usize = 64;

static SLOTS: Mutex<[Option<Arc<Instance>>; SLOT_COUNT]> = Mutex::new([const { None }; SLOT_COUNT]);

thread_local! {
    static IN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside a driver function, so that a counting allocator can tell the
/// double's own allocations from its caller's.
pub fn in_call() -> bool {
    IN_CALL.get()
}

/// Puts a new instance in a slot that is empty, or else in the one that has been unused for longest.
pub(crate) fn install(config: Config) -> Arc<Instance> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let mut slots = SLOTS.lock();
        let free = (0..SLOT_COUNT)
            .filter(|slot| slots[*slot].as_ref().is_none_or(|old| old.state.lock().is_finished()))
            .min_by_key(|slot| slots[*slot].as_ref().map(|old| old.id));
        if let Some(slot) = free {
            let instance = Arc::new(Instance::new(slot, config));
            // Its kernels' closures may own anything, so it is dropped with the table unlocked.
            let _old = slots[slot].replace(Arc::clone(&instance));
            drop(slots);
            return instance;
        }
        drop(slots);
        assert!(
            Instant::now() < deadline,
            "{SLOT_COUNT} doubles are alive or have leaked a context"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs one call on the instance in `slot`.
pub(crate) fn dispatch(
    slot: usize,
    name: &'static str,
    needs: Needs,
    body: &mut dyn FnMut(&mut Call<'_>) -> Outcome,
) -> i32 {
    let nested = IN_CALL.replace(true);
    let instance = SLOTS.lock()[slot].clone().expect("an address is only given for a filled slot");
    let outcome = Call::run(&instance, name, needs, body);
    IN_CALL.set(nested);
    outcome.err().unwrap_or(0)
}

pub(crate) fn resolve(instance: &Instance, name: &CStr) -> *const c_void {
    macro_rules! resolvers {
        ($($row:literal)*) => {
            [$([
                in_slot::<{ $row * 8 }>, in_slot::<{ $row * 8 + 1 }>,
                in_slot::<{ $row * 8 + 2 }>, in_slot::<{ $row * 8 + 3 }>,
                in_slot::<{ $row * 8 + 4 }>, in_slot::<{ $row * 8 + 5 }>,
                in_slot::<{ $row * 8 + 6 }>, in_slot::<{ $row * 8 + 7 }>,
            ]),*]
        };
    }
    type Resolver = fn(&str) -> Option<*const c_void>;
    const RESOLVERS: [[Resolver; 8]; SLOT_COUNT / 8] = resolvers!(0 1 2 3 4 5 6 7);

    let name = name.to_str().ok().filter(|name| !instance.config.missing.contains(name));
    let name = name.filter(|name| name.starts_with("hip") == instance.config.hip.is_some());
    name.and_then(RESOLVERS.as_flattened()[instance.slot]).unwrap_or(std::ptr::null())
}

fn in_slot<const SLOT: usize>(name: &str) -> Option<*const c_void> {
    let groups = [
        // One line for each module that has `entry_points!`.
        devices::resolve::<SLOT>,
        streams::resolve::<SLOT>,
        memory::resolve::<SLOT>,
        modules::resolve::<SLOT>,
        crate::attributes::resolve::<SLOT>,
        crate::installed::resolve::<SLOT>,
        crate::limits::resolve::<SLOT>,
        crate::linking::resolve::<SLOT>,
        crate::pools::resolve::<SLOT>,
        crate::sharing::resolve::<SLOT>,
        crate::graphs::resolve::<SLOT>,
        crate::reading::resolve::<SLOT>,
        crate::recorded::resolve::<SLOT>,
        crate::textures::resolve::<SLOT>,
        crate::hip::resolve::<SLOT>,
    ];
    groups.iter().find_map(|group| group(name))
}

/// Defines driver functions, and a `resolve` that gives each one's C form. Handles are `u64`, and an
/// output that may not be null is a reference.
macro_rules! entry_points {
    ($(
        #[needs($needs:ident)]
        fn $name:ident($call:ident: &mut Call $(, $arg:ident: $type:ty)* $(,)?) -> Outcome $body:block
    )*) => {
        $(
            #[allow(non_snake_case, private_interfaces, clippy::too_many_arguments)]
            pub(crate) fn $name($call: &mut Call<'_> $(, $arg: $type)*) -> Outcome $body

            #[allow(non_snake_case)]
            mod $name {
                #[allow(unused_imports)]
                use super::*;

                pub(super) extern "C" fn in_slot<const SLOT: usize>($($arg: $type),*) -> i32 {
                    shared(SLOT $(, $arg)*)
                }

                #[cfg(feature = "library")]
                #[unsafe(export_name = stringify!($name))]
                extern "C" fn exported($($arg: $type),*) -> i32 {
                    shared($crate::library::slot() $(, $arg)*)
                }

                #[allow(clippy::too_many_arguments)]
                fn shared(slot: usize $(, $arg: $type)*) -> i32 {
                    let needs = $crate::state::Needs::$needs;
                    let body = &mut |call: &mut Call<'_>| super::$name(call $(, $arg)*);
                    $crate::table::dispatch(slot, stringify!($name), needs, body)
                }
            }
        )*

        pub(crate) fn resolve<const SLOT: usize>(name: &str) -> Option<*const std::ffi::c_void> {
            let all = [$((stringify!($name), $name::in_slot::<SLOT> as *const std::ffi::c_void)),*];
            all.into_iter().find_map(|(known, address)| (known == name).then_some(address))
        }
    };
}
pub(crate) use entry_points;
