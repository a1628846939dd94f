//! Misuse that must not compile. Stable rustdoc ignores the error codes; `.ci/asan` checks them.
//!
//! # Consumers
//!
//! Nothing in the state stays borrowed across a call that may spill it:
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! fn f<T: Spill>(mut rows: Guard<'_, T>) {
//!     let state = &*rows;
//!     let _ = rows.reserve(1);
//!     drop(state);
//! }
//! ```
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! fn f<T: Spill>(mut rows: Guard<'_, T>) {
//!     let state = &*rows;
//!     let _ = rows.make_room(|_| None::<((), Request)>, |_, (), _| Ok(()));
//!     drop(state);
//! }
//! ```
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! fn f<T: Spill>(mut rows: Guard<'_, T>) {
//!     let state = &*rows;
//!     let _ = rows.spill();
//!     drop(state);
//! }
//! ```
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! async fn f<T: Spill>(mut rows: Guard<'_, T>) {
//!     let state = &*rows;
//!     let _ = rows.reserve_async(1).await;
//!     drop(state);
//! }
//! ```
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! async fn f<T: Spill>(mut rows: Guard<'_, T>) {
//!     let state = &*rows;
//!     let _ = rows.allocate_page_async(1).await;
//!     drop(state);
//! }
//! ```
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! async fn f<T: Spill>(mut rows: Guard<'_, T>) {
//!     let state = &*rows;
//!     let _ = rows.make_room_async(|_| None::<((), Request)>, |_, (), _| Ok(())).await;
//!     drop(state);
//! }
//! ```
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! async fn f<T: Spill>(mut rows: Guard<'_, T>) {
//!     let state = &*rows;
//!     let _ = rows.spill_async().await;
//!     drop(state);
//! }
//! ```
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! fn f<T: Spill>(mut rows: Guard<'_, T>) {
//!     let state = &*rows;
//!     let _ = rows.give_way();
//!     drop(state);
//! }
//! ```
//!
//! Nor is the state used while such a request is pending:
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! fn f<T: Spill>(mut rows: Guard<'_, T>) {
//!     let request = rows.reserve_async(1);
//!     let _ = &*rows;
//!     drop(request);
//! }
//! ```
//!
//! A consumer has one guard at a time:
//!
//! ```compile_fail,E0499
//! # use pagepool::*;
//! fn f<T: Spill>(mut rows: Consumer<T>) {
//!     let _guards = (rows.lock(), rows.lock());
//! }
//! ```
//!
//! A borrow of the state ends with its guard, after which anyone may spill it:
//!
//! ```compile_fail,E0505
//! # use pagepool::*;
//! fn f<T: Spill>(rows: Guard<'_, T>) {
//!     let state = &*rows;
//!     drop(rows);
//!     drop(state);
//! }
//! ```
//!
//! A guard ends before its consumer:
//!
//! ```compile_fail,E0505
//! # use pagepool::*;
//! fn f<T: Spill>(mut rows: Consumer<T>) {
//!     let guard = rows.lock();
//!     drop(rows);
//! }
//! ```
//!
//! State is spilled on any thread and at any time, so it is `Send` and borrows nothing:
//!
//! ```compile_fail,E0277
//! # use pagepool::*;
//! struct Rows(std::rc::Rc<()>);
//! impl Spill for Rows {
//!     fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> { Ok(()) }
//! }
//! ```
//!
//! ```compile_fail,E0478
//! # use pagepool::*;
//! struct Rows<'a>(&'a [u8]);
//! impl<'a> Spill for Rows<'a> {
//!     fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> { Ok(()) }
//! }
//! ```
//!
//! A guard is shared between threads only if its state can be:
//!
//! ```compile_fail,E0277
//! # use pagepool::*;
//! fn f<T: Spill>(rows: Guard<'_, T>) -> impl Sync {
//!     rows
//! }
//! ```
//!
//! A spill request does not outlive its callback:
//!
//! ```compile_fail,E0521
//! # use pagepool::*;
//! fn f(request: SpillRequest<'_>) {
//!     std::thread::spawn(move || request.record_disk_bytes(1));
//! }
//! ```
//!
//! # Pages
//!
//! A page is not freed under a reader, freed twice, or copied without its charge:
//!
//! ```compile_fail,E0505
//! # use pagepool::*;
//! fn f(page: Page) -> u8 {
//!     let bytes = &page[..];
//!     drop(page);
//!     bytes[0]
//! }
//! ```
//!
//! ```compile_fail,E0382
//! # use pagepool::*;
//! fn f(page: Page, table: &mut PageTable) {
//!     let _ = table.insert(page);
//!     drop(page);
//! }
//! ```
//!
//! ```compile_fail,E0277
//! # use pagepool::*;
//! fn f(page: Page) -> impl Clone {
//!     page
//! }
//! ```
//!
//! Nor does it leave its table under a reader, or have a reader beside a writer:
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! fn f(table: &mut PageTable, address: PageAddress) {
//!     let row = table.tail(address);
//!     let _ = table.remove(address);
//!     drop(row);
//! }
//! ```
//!
//! ```compile_fail,E0502
//! # use pagepool::*;
//! fn f(table: &mut PageTable, address: PageAddress) {
//!     let _rows = (table.get(address, 1), table.get_mut(address, 1));
//! }
//! ```
//!
//! Bytes are read only as types for which any bytes are valid:
//!
//! ```compile_fail,E0277
//! # use pagepool::*;
//! fn f(table: &PageTable, address: PageAddress) {
//!     let _ = table.read::<bool>(address);
//! }
//! ```
//!
//! ```compile_fail,E0599
//! # use pagepool::*;
//! fn f(page: Page) {
//!     let _ = PageArray::<&u8>::new(page);
//! }
//! ```
//!
//! The elements of an array have a size, and are aligned no more than a page is:
//!
//! ```compile_fail,E0080
//! # use pagepool::*;
//! let page = MemoryPool::builder().build()?.task("task").allocate_page(1)?;
//! let _ = PageArray::<()>::new(page);
//! # Ok::<(), Error>(())
//! ```
//!
//! ```compile_fail,E0080
//! # use pagepool::*;
//! #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
//! #[repr(C, align(128))]
//! struct Wide([u8; 128]);
//!
//! let page = MemoryPool::builder().build()?.task("task").allocate_page(1)?;
//! let _ = PageArray::<Wide>::new(page);
//! # Ok::<(), Error>(())
//! ```
//!
//! Giving a block back to an allocator by hand takes `unsafe`:
//!
//! ```compile_fail,E0133
//! # use pagepool::*;
//! fn f(allocator: &dyn alloc::Allocator, block: alloc::Block) {
//!     allocator.free(block);
//! }
//! ```
//!
//! # Reservations and tasks
//!
//! Bytes are released once:
//!
//! ```compile_fail,E0277
//! # use pagepool::*;
//! fn f(reservation: Reservation) -> impl Clone {
//!     reservation
//! }
//! ```
//!
//! ```compile_fail,E0382
//! # use pagepool::*;
//! fn f(all: &mut Reservation, mut part: Reservation) {
//!     let _ = all.merge(part);
//!     part.clear();
//! }
//! ```
//!
//! A handle is not used after it has finished its task:
//!
//! ```compile_fail,E0382
//! # use pagepool::*;
//! fn f(task: TaskMemoryManager) {
//!     task.finish();
//!     let _ = task.reserve(1);
//! }
//! ```
//!
//! # Blocks, spill files and operators
//!
//! The bytes of a block are read only while it is pinned, and never changed:
//!
//! ```compile_fail,E0505
//! # use pagepool::*;
//! fn f(block: storage::Block) -> u8 {
//!     let bytes = &block[..];
//!     drop(block);
//!     bytes[0]
//! }
//! ```
//!
//! ```compile_fail,E0594
//! # use pagepool::*;
//! fn f(mut block: storage::Block) {
//!     block[0] = 1;
//! }
//! ```
//!
//! A workspace serves one stream at a time:
//!
//! ```compile_fail,E0499
//! # use pagepool::*;
//! fn f(space: &spill::SpillSpace, file: &spill::SpillFile, mut buffer: spill::SpillBuffer) {
//!     let _streams = (space.writer(&mut buffer), file.reader(&mut buffer));
//! }
//! ```
//!
//! A sorted record is not kept across the next, which may spill it:
//!
//! ```compile_fail,E0499
//! # use pagepool::*;
//! fn f(sorter: operators::ExternalSorter<operators::Bytewise>) -> Result<bool> {
//!     let mut sorted = sorter.finish()?;
//!     Ok(sorted.next_record()? == sorted.next_record()?)
//! }
//! ```
//!
//! A finished file is not written to:
//!
//! ```compile_fail,E0382
//! # use pagepool::*;
//! fn f(mut writer: spill::SpillWriter<spill::SpillBuffer>, page: &Page) {
//!     let _ = writer.finish();
//!     let _ = writer.write_pages([page]);
//! }
//! ```
