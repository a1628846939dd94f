//! DataFusion's trait and error type, which are the same in each version that is supported.

use std::error::Error;
use std::iter;

use crate::query::{Identity, QueryPool};
use crate::refusal::{RETRYABLE, Refusal};

macro_rules! implement {
    ($feature:literal, $version:ident, $common:ident, $execution:ident) => {
        #[cfg(feature = $feature)]
        mod $version {
            use $common::{DataFusionError, Result};
            use $execution::memory_pool::{
                MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
            };

            use super::*;

            fn identify(consumer: &MemoryConsumer) -> Identity<'_> {
                Identity {
                    id: consumer.id(),
                    name: consumer.name(),
                    can_spill: consumer.can_spill(),
                }
            }

            fn convert(refusal: Refusal) -> DataFusionError {
                match refusal {
                    Refusal::Memory { message, retryable } => {
                        let prefix = if retryable { RETRYABLE } else { "" };
                        DataFusionError::ResourcesExhausted(format!("{prefix}{message}"))
                    }
                    Refusal::Other(error) => DataFusionError::External(Box::new(error)),
                }
            }

            pub(super) fn is_retryable(error: &(dyn Error + 'static)) -> bool {
                matches!(
                    error.downcast_ref().map(DataFusionError::find_root),
                    Some(DataFusionError::ResourcesExhausted(text)) if text.starts_with(RETRYABLE)
                )
            }

            impl MemoryPool for QueryPool {
                fn name(&self) -> &str {
                    "pagepool"
                }

                fn register(&self, consumer: &MemoryConsumer) {
                    self.enrol(identify(consumer));
                }

                fn unregister(&self, consumer: &MemoryConsumer) {
                    self.dismiss(consumer.id());
                }

                fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
                    self.overdraw(identify(reservation.consumer()), bytes);
                }

                fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
                    self.release(reservation.consumer().id(), bytes);
                }

                fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
                    self.request(identify(reservation.consumer()), reservation.size(), bytes)
                        .map_err(convert)
                }

                fn reserved(&self) -> usize {
                    self.held()
                }

                fn memory_limit(&self) -> MemoryLimit {
                    MemoryLimit::Finite(self.limit())
                }
            }
        }
    };
}

implement!("v55", v55, common55, execution55);
implement!("v56", v56, common56, execution56);

/// Whether a query failed for want of memory that others held, so that it may succeed if it is run
/// again, with a new [`QueryPool`].
///
/// It looks through whatever wraps the refusal, and knows a failed [admission](crate::SharedPool::admit) too.
#[must_use]
pub fn is_retryable(error: &(dyn Error + 'static)) -> bool {
    let checks = [
        #[cfg(feature = "v55")]
        v55::is_retryable,
        #[cfg(feature = "v56")]
        v56::is_retryable,
        |error: &(dyn Error + 'static)| {
            error
                .downcast_ref()
                .is_some_and(pagepool::Error::is_retryable)
        },
    ];
    iter::successors(Some(error), |&error| error.source())
        .any(|error| checks.iter().any(|check| check(error)))
}
