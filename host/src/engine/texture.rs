//! The driver's objects behind a texture, and the uses that they must outlive.
//!
//! A texture has an [`Allocation`] as a buffer has, so commands are ordered by it and recordings keep it.
//! That record owns the objects. Destroying an array may wait for the whole device, so the reaper
//! does it, once all work that could have had a bare handle has ended.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::batch::Exposure;
use super::buffer::{Allocation, Owner};
use super::pool::Retiring;
use crate::backend::{DriverResult, TexelMemory, TextureView, Textures};
use crate::base::locks::Mutex;
use crate::base::shared::Shared;
use crate::hal::texture::Layout;
use crate::{Address, Device, Error, ErrorKind, MemoryKind, Result};

/// What keeps memory that the back end did not make for the texture.
pub(crate) type Keeper = Box<dyn Any + Send + Sync>;

pub(crate) struct Storage {
    pub(crate) device: Device,
    pub(crate) layout: Layout,
    pub(crate) memory: TexelMemory,
    /// The arrays of a mipmap.
    levels: Vec<u64>,
    /// Each handle that has been made, with what it shows and how.
    views: Mutex<Vec<(TexelMemory, TextureView, u64)>>,
    keeper: Option<Keeper>,
    /// Set once neither the program nor a recording has it, so that an allocation that lacks room waits for it.
    retiring: OnceLock<Retiring>,
}

impl Device {
    pub(crate) fn textures(&self) -> Result<&dyn Textures> {
        let lacking = || Error::new(ErrorKind::Unsupported, format!("{self} has no textures"));
        self.backend().textures().ok_or_else(lacking)
    }

    pub(crate) fn ask_textures<T>(
        &self,
        call: impl Fn(&dyn Textures) -> DriverResult<T>,
    ) -> Result<T> {
        self.check()?;
        self.call_driver("make a texture or a handle to one", || {
            call(self.textures()?).map_err(|error| self.driver_failed(error))
        })
    }
}

impl Storage {
    /// Takes over `memory`, or only uses it if it has a `keeper`.
    ///
    /// # Safety
    /// `memory` is of `device`, has `layout`, and is valid for as long as this or its keeper has it.
    pub(crate) unsafe fn new(
        device: &Device,
        layout: Layout,
        memory: TexelMemory,
        keeper: Option<Keeper>,
    ) -> Result<Self> {
        let (device, (levels, views, retiring)) = (device.clone(), Default::default());
        let mut storage = Self { device, layout, memory, levels, views, keeper, retiring };
        if let TexelMemory::Mipmap(mipmap) = memory {
            // SAFETY: the caller's promise.
            let level =
                |level| storage.device.ask_textures(|it| unsafe { it.level(mipmap, level) });
            storage.levels = (0..layout.levels).map(level).collect::<Result<_>>()?;
        }
        Ok(storage)
    }

    /// The memory of a level that it has.
    pub(crate) fn level(&self, level: u32) -> TexelMemory {
        self.levels.get(level as usize).map_or(self.memory, |&array| TexelMemory::Array(array))
    }

    /// The handle for a `view` of its `memory` or of a level's, which is made if `check` allows that.
    pub(crate) fn handle(
        &self,
        memory: TexelMemory,
        view: TextureView,
        check: impl FnOnce() -> Result,
    ) -> Result<u64> {
        let find = |views: &[(TexelMemory, TextureView, u64)]| {
            views.iter().find(|it| it.0 == memory && it.1 == view).map(|it| it.2)
        };
        if let Some(handle) = find(&self.views.lock()) {
            return Ok(handle);
        }
        check()?;
        // SAFETY: the memory is this texture's. A level's array says its own size.
        let make = |it: &dyn Textures| unsafe { it.create_view(memory, &self.layout, &view) };
        let handle = self.device.ask_textures(make)?;
        // If another thread has made the same meanwhile, both last as long as the texture.
        self.views.lock().push((memory, view, handle));
        Ok(handle)
    }

    /// It, and the record that orders its uses and keeps it for them. `range` is that of pitched memory.
    pub(crate) fn share(self, range: (Address, u64)) -> (Arc<Self>, Allocation) {
        let storage = Arc::new(self);
        let kept = Box::new(Kept(Some(Arc::clone(&storage))));
        let mut record = Allocation::foreign(&storage.device, MemoryKind::Device, range, kept);
        record.exposure = Exposure::new(false);
        (storage, record)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let Some(textures) = self.device.backend().textures() else { return };
        // SAFETY: it was never shared, or `Kept` has waited for all work that could use it.
        unsafe {
            for (_, view, handle) in self.views.get_mut().drain(..) {
                textures.destroy_view(handle, &view);
            }
            if self.keeper.is_none() {
                textures.destroy_array(self.memory);
            }
        }
    }
}

/// The last owner of a [`Storage`]. It can be dropped while work uses that.
pub(super) struct Kept(Option<Arc<Storage>>);

impl Drop for Kept {
    fn drop(&mut self) {
        if let Some(storage) = self.0.take() {
            storage.retiring.get_or_init(|| Retiring::new(&storage.device));
            storage.device.clone().retire_in_background(storage);
        }
    }
}

/// Pool memory for a pitched texture, and the points at which its last owner has done with it.
pub(crate) fn pitched_memory(
    queue: &crate::Queue,
    bytes: u64,
    align_bytes: u64,
) -> Result<(Owner, Vec<strandline_core::Point>)> {
    let pool = queue.device().pool(MemoryKind::Device);
    let mut record: Shared<Allocation> = pool.allocate_buffer(queue, bytes, align_bytes, false)?;
    let mut earlier = Vec::new();
    let new = record.exclusive().expect("a new allocation has one owner");
    new.vacate(&mut earlier);
    earlier.iter().for_each(|&point| new.inherit(point));
    Ok((Owner::new(record), earlier))
}
