//! A GPU runtime with queues, events and buffers that order themselves, on CUDA, HIP,
//! LLVM's liboffload or the CPU.
//!
//! Open a [`Device`], [load](Device::load) a [`Source`], make a [`Queue`] and some [`Buffer`]s, and
//! [run](Submit::run) a kernel. Every object is `Send + Sync`, and can be dropped at any time on any
//! thread. Only [declaring](Kernel::typed) a kernel or launching one with no declaration, uninitialised
//! memory and bare addresses are `unsafe`.
//!
//! # Late errors
//!
//! A command can fail after its submit has returned: a callback panics, the driver refuses a launch
//! that was held for a batch, or a reset drops it. Whatever waits for it, reads its output or depends
//! on it gets its error, on any queue or thread, and unrelated work does not.

// The layers. Each builds without those below it here, which CI checks.

mod base;
pub use base::exports::*;

mod image;

mod hal;
pub use hal::exports::*;

mod backends;
pub use backends::exports::*;

mod engine;
pub use engine::exports::*;

mod api;
pub use api::exports::*;

mod interop;
pub use interop::exports::*;

/// Runs the guide's examples. `guide.md` is a link, so that the packaged crate has the file too.
#[cfg(doctest)]
#[doc = include_str!("../guide.md")]
struct Guide;

/// Runs the examples of the page on pools, which is linked in the same way.
#[cfg(doctest)]
#[doc = include_str!("../pools.md")]
struct PoolsPage;

/// Those of the page on sources.
#[cfg(doctest)]
#[doc = include_str!("../sources.md")]
struct SourcesPage;

/// That of the page on textures.
#[cfg(doctest)]
#[doc = include_str!("../textures.md")]
struct TexturesPage;

/// And those of the page on command buffers.
#[cfg(doctest)]
#[doc = include_str!("../command-buffers.md")]
struct CommandBuffers;

/// And those of the page on other libraries, with the features that it describes.
#[cfg(all(doctest, feature = "cudarc", feature = "dlpack"))]
#[doc = include_str!("../libraries.md")]
struct Libraries;
