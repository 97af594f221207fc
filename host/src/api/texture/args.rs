//! Textures as kernels' arguments.
//!
//! A launch gets one as a buffer whose address is the handle, so it packs, orders and records it with no
//! further code.

use std::fmt;

use strandline_core::Access;

use super::{Layout, Sampler, Texture, limits};
use crate::api::kernel::{ArgKind, arg_sealed, typed_sealed};
use crate::backend::TextureView;
use crate::engine::buffer::BufferUse;
use crate::hal::texture::invalid;
use crate::{Address, Arg, AsArg, Result, TypedArg};

#[derive(Clone, Copy)]
struct Handle<'a> {
    texture: &'a Texture,
    raw: u64,
    level: u32,
}

impl fmt::Debug for Handle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}, level {} of {:?}", self.raw, self.level, self.texture.layout())
    }
}

/// A texture with a sampler, which a kernel takes as a `cudaTextureObject_t`. The launch reads the texture.
#[derive(Clone, Copy, Debug)]
pub struct Sampled<'a>(Handle<'a>);

/// A level of a texture, which a kernel takes as a `cudaSurfaceObject_t` and only loads from.
#[derive(Clone, Copy, Debug)]
pub struct Surface<'a>(Handle<'a>);

/// A [`Surface`] that a kernel may also store to. The launch writes the texture.
#[derive(Debug)]
pub struct SurfaceMut<'a>(Handle<'a>);

impl Texture {
    /// It, for a kernel to read through `sampler`.
    ///
    /// The first call with each sampler makes a driver object, which lasts as long as the texture. Later
    /// calls only look that up.
    ///
    /// # Errors
    /// The sampler has a setting that this texture's format or shape does not allow.
    pub fn sampled(&self, sampler: Sampler) -> Result<Sampled<'_>> {
        let (view, check) = (TextureView::Sampled(sampler), || sampler.check(&self.layout()));
        let raw = self.storage.handle(self.storage.memory, view, check)?;
        Ok(Sampled(Handle { texture: self, raw, level: 0 }))
    }

    /// One level, for a kernel to load from.
    ///
    /// # Errors
    /// It has no such level, is pitched, or is over [`Limits::surface_1d`](super::Limits::surface_1d).
    pub fn surface(&self, level: u32) -> Result<Surface<'_>> {
        self.layout().check_level(level)?;
        let check = || match self.pitch_bytes() {
            Some(_) => Err(invalid("a pitched texture has no surface: use its memory".into())),
            None => limits(self.device())?.check_surface(&self.layout()),
        };
        let raw = self.storage.handle(self.storage.level(level), TextureView::Surface, check)?;
        Ok(Surface(Handle { texture: self, raw, level }))
    }

    /// One level, for a kernel to load from and store to.
    pub fn surface_mut(&mut self, level: u32) -> Result<SurfaceMut<'_>> {
        self.surface(level).map(|surface| SurfaceMut(surface.0))
    }
}

macro_rules! arguments {
    ($($(#[$doc:meta])* $parameter:ident takes $argument:ident, $access:ident;)*) => {$(
        impl $argument<'_> {
            /// The driver's handle, for a struct, a table or other code. It is valid for all work that is
            /// submitted before the texture is dropped, but orders only commands that
            /// [declare](crate::Args::uses) this argument.
            ///
            /// Other code can then see the texture, as after [`Buffer::address`](crate::Buffer::address).
            pub fn handle(&self) -> u64 {
                self.0.texture.allocation.expose();
                self.0.raw
            }
        }

        impl arg_sealed::AsArg for $argument<'_> {}

        impl AsArg for $argument<'_> {
            #[inline]
            fn as_arg(&self) -> Arg<'_> {
                let whole = self.0.texture.allocation.whole(Access::$access);
                Arg(ArgKind::Buffer(BufferUse { address: Address(self.0.raw), ..whole }))
            }
        }

        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub struct $parameter {
            /// The layout of the argument's texture.
            pub layout: Layout,
            /// The texels on each axis of the level that it shows, or of the first if it shows all.
            pub extent: [usize; 3],
        }

        #[diagnostic::do_not_recommend]
        impl<'a> TypedArg<'a, $parameter> for $argument<'a> {}

        impl<'a> typed_sealed::TypedArg<'a, $parameter> for $argument<'a> {
            #[inline]
            fn convert(self) -> (impl AsArg, $parameter) {
                let layout = self.0.texture.layout();
                let parameter = $parameter { layout, extent: layout.extent(self.0.level) };
                (self, parameter)
            }
        }
    )*};
}

arguments! {
    /// A [typed kernel](crate::TypedKernel)'s `cudaTextureObject_t` parameter. It takes a [`Sampled`].
    Samples takes Sampled, Read;
    /// A `cudaSurfaceObject_t` parameter that the kernel only loads from. It takes a [`Surface`].
    Loads takes Surface, Read;
    /// A `cudaSurfaceObject_t` parameter that the kernel may store to. It takes a [`SurfaceMut`].
    Stores takes SurfaceMut, Write;
}
