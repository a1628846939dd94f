//! Pages, and the addresses of what is written in them.

mod address;
mod array;
mod buffer;
mod segment;
mod table;

pub use address::PageAddress;
pub use array::PageArray;
pub use buffer::Page;
pub(crate) use segment::Segment;
pub use table::PageTable;
