//! Generated tables, whose join can be worked out with no memory.

/// The orders of one task. Each has two lines.
const ORDERS: u64 = 7000;
const CUSTOMERS: u64 = 128 << 10;
pub const CUSTOMERS_PER_BLOCK: u64 = 8 << 10;
pub const BLOCKS: u64 = CUSTOMERS / CUSTOMERS_PER_BLOCK;
pub const BYTES_PER_TASK: usize = 3 * ORDERS as usize * size_of::<Row>();

/// An order's key, one more word, and padding.
pub type Row = [u8; 512];

fn row(key: u64, value: u64) -> Row {
    let mut row = [0; size_of::<Row>()];
    row[..8].copy_from_slice(&key.to_le_bytes());
    row[8..16].copy_from_slice(&value.to_le_bytes());
    row
}

pub fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

fn customer(order: u64) -> u64 {
    order * 7919 % CUSTOMERS
}

fn rate(customer: u64) -> u64 {
    1 + customer % 97
}

/// Each order, with its customer.
pub fn orders(task: u64) -> impl Iterator<Item = Row> {
    (task * ORDERS..(task + 1) * ORDERS).map(|order| row(order, customer(order)))
}

/// Each line's order, with its quantity.
pub fn lines(task: u64) -> impl Iterator<Item = Row> {
    let lines = 2 * task * ORDERS..2 * (task + 1) * ORDERS;
    lines.rev().map(|line| row(line / 2, line + 1))
}

/// One block of the dimension table: a rate for each customer.
pub fn rates(block: u64) -> Vec<u8> {
    (block * CUSTOMERS_PER_BLOCK..(block + 1) * CUSTOMERS_PER_BLOCK)
        .flat_map(|customer| rate(customer).to_le_bytes())
        .collect()
}

/// The sum, over the task's lines, of the quantity times the customer's rate.
pub fn revenue(task: u64) -> u64 {
    lines(task)
        .map(|line| word(&line, 1) * rate(customer(word(&line, 0))))
        .sum()
}
