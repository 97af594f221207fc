//! Copies to and from textures. Each is one call of the back end.

use strandline_core::CopyFacts;
use strandline_core::runtime::Work;

use super::opened::Opened;
use super::{Order, Ticket};
use crate::Result;
use crate::backend::{DriverResult, RawStream, TexelCopy, TexelMemory};
use crate::base::error::insist;
use crate::engine::buffer::BufferUse;

/// What the sides of a copy are, beside textures and buffers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loose {
    /// Nothing, so the driver will not block.
    Nothing,
    /// Bare addresses, of any kind of memory.
    Addresses,
    /// Host memory that is borrowed only until the call returns.
    Borrowed,
}

impl Order<'_> {
    /// # Safety
    /// Both sides hold the box. One that no `buffer_uses` keep stays valid as `loose` says.
    pub(crate) unsafe fn copy_texels(
        &self,
        copy: &TexelCopy,
        buffer_uses: &[BufferUse<'_>],
        loose: Loose,
    ) -> Result<Ticket> {
        let (backend, textures) = (self.device.backend(), self.device.textures()?);
        let issue = |stream: RawStream| -> DriverResult {
            // SAFETY: the caller's promise.
            if copy.bytes() == 0 { Ok(()) } else { unsafe { textures.copy_texels(stream, copy) } }
        };
        if loose == Loose::Nothing {
            return self.issue(Work::Transfer, buffer_uses, issue);
        }
        let opened = self.open(Work::Transfer, buffer_uses)?;
        self.wait_to_copy(&opened, copy, loose == Loose::Borrowed)?;
        issue(opened.stream).map_err(|error| self.device.driver_failed(error))?;
        if loose == Loose::Addresses {
            return Ok(opened.close());
        }
        opened.synced(insist(|| backend.sync_stream(opened.stream)))?;
        Ok(opened.close_finished())
    }

    /// Waits for what the core's route says that the driver would not.
    fn wait_to_copy(&self, opened: &Opened<'_>, copy: &TexelCopy, blocking: bool) -> Result {
        let is_ordinary = |memory| match memory {
            TexelMemory::Rows { address, .. } => self.device.backend().is_ordinary(address),
            _ => false,
        };
        let facts = CopyFacts {
            empty: copy.bytes() == 0,
            ordinary_src: is_ordinary(copy.src.0),
            ordinary_dst: is_ordinary(copy.dst.0),
            blocking,
            own_wait: self.needs_own_wait(),
            ..self.circumstances()
        };
        self.await_route(opened, facts).map(drop).inspect_err(|error| opened.gave_up(error))
    }
}
