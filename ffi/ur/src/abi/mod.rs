//! The types and constants of `ur_api.h`, under their C names. Enumerations are integers, since a
//! newer caller may pass any value.
//!
//! Each declaration is compared with every served header that has its name.
#![allow(dead_code)]

#[cfg(test)]
pub(crate) mod headers;

/// Declares C types. Each section is optional, but they come in this order.
macro_rules! declare {
    (
        $(handles { $($handle:ident = $object:ty;)* })?
        $(integers { $($integer:ident: $repr:ty { $($constant:ident = $value:expr),* $(,)? })* })?
        $(callbacks { $($callback:ident($($parameter:ty),*);)* })?
        $(unions { $($union:ident { $($member:ident: $member_type:ty),* $(,)? })* })?
        $(structs { $($struct:ident { $($field:ident: $field_type:ty),* $(,)? })* })?
    ) => {
        $($(pub(crate) type $handle = $crate::handle::Handle<$object>;)*)?
        $($(
            pub(crate) type $integer = $repr;
            $(pub(crate) const $constant: $integer = $value;)*
        )*)?
        $($(pub(crate) type $callback = Option<unsafe extern "C" fn($($parameter),*)>;)*)?
        $($(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(crate) union $union { $(pub(crate) $member: $member_type,)* }
        )*)?
        $($(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(crate) struct $struct { $(pub(crate) $field: $field_type,)* }
        )*)?

        #[cfg(test)]
        pub(super) fn describe(facts: &mut super::headers::Facts) {
            $($(facts.size::<$handle>(stringify!($handle));)*)?
            $($(
                facts.size::<$integer>(stringify!($integer));
                $(facts.constant(stringify!($constant), $constant as i128);)*
            )*)?
            $($(facts.callback(stringify!($callback), &[$(stringify!($parameter)),*]);)*)?
            $($(facts.record::<$union>(stringify!($union), &[
                $((stringify!($member), stringify!($member_type), 0)),*
            ]);)*)?
            $($(facts.record::<$struct>(stringify!($struct), &[$((
                stringify!($field), stringify!($field_type), std::mem::offset_of!($struct, $field)
            )),*]);)*)?
        }
    };
}

macro_rules! files {
    ($($file:ident)*) => {
        $(
            mod $file;
            pub(crate) use $file::*;
        )*

        #[cfg(test)]
        const FILES: &[fn(&mut headers::Facts)] = &[$($file::describe),*];
    };
}

files! {
    command_buffer
    common
    device
    image
    kernel
    memory
    platform
    program
    queue
}
