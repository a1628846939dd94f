//! Allocators that charge ordinary collections to a task. Needs the `allocator-api2` feature.
//!
//! They implement [`allocator_api2::alloc::Allocator`], which `hashbrown`'s maps and that crate's
//! own `Vec` and `Box` accept on stable Rust.
//!
//! | Allocator | Memory comes from | When there is not enough |
//! |---|---|---|
//! | [`Charged::new`] | The global allocator | It runs into overdraft. |
//! | [`Charged::strict`] | The global allocator | It refuses. |
//! | [`PageAllocator`] | One page that you allocated first | It refuses. |
#![allow(unsafe_code)]

mod charged;
mod page;

pub use allocator_api2;
pub use charged::Charged;
pub use page::PageAllocator;
