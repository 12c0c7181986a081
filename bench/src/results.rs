//! What a benchmark found. This is also the shape of `bench.json`.

use serde::Serialize;

use super::Device;
use super::disk::RawIo;
use super::guarantees::Guarantees;
use super::host::Host;

pub const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Results {
    pub format: u32,
    /// The release that wrote it.
    pub savecheck: String,
    pub host: Host,
    pub size_bytes: u64,
    pub repeats: usize,
    pub ranks: usize,
    pub device: Device,
    pub limit: Limits,
    pub strategies: Vec<Measured>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Limits {
    pub write: Limit,
    pub read: Limit,
}

#[derive(Serialize)]
pub struct Limit {
    pub method: RawIo,
    pub bytes_per_second: Series,
}

#[derive(Serialize)]
pub struct Measured {
    pub name: String,
    pub payload_bytes: u64,
    pub stall: Timing,
    pub durable: Timing,
    pub cold_load: Timing,
    /// Measured by itself, for a state that starts on a GPU.
    pub copy_to_host_seconds: Option<Series>,
    pub peak_memory_bytes: Option<u64>,
    pub bytes_on_disk: u64,
    #[serde(flatten)]
    pub guarantees: Guarantees,
}

#[derive(Serialize)]
pub struct Timing {
    pub seconds: Series,
    pub bytes_per_second: f64,
    pub share_of_limit: f64,
}

impl Timing {
    pub fn new(seconds: Vec<f64>, payload_bytes: u64, limit: &Limit) -> Self {
        let seconds = Series::new(seconds);
        let bytes_per_second = payload_bytes as f64 / seconds.median;
        Self {
            seconds,
            bytes_per_second,
            share_of_limit: bytes_per_second / limit.bytes_per_second.median,
        }
    }
}

/// One figure from each repeat.
#[derive(Serialize)]
pub struct Series {
    pub median: f64,
    pub lower_quartile: f64,
    pub upper_quartile: f64,
    pub samples: Vec<f64>,
}

impl Series {
    /// There must be a sample.
    pub fn new(samples: Vec<f64>) -> Self {
        let mut sorted = samples.clone();
        sorted.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let place = share * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[place as usize], sorted[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        Self {
            median: quantile(0.5),
            lower_quartile: quantile(0.25),
            upper_quartile: quantile(0.75),
            samples,
        }
    }

    /// Half the distance between the quartiles, as a share of the median.
    pub fn spread(&self) -> f64 {
        (self.upper_quartile - self.lower_quartile) / 2.0 / self.median
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_outlier_moves_neither_the_median_nor_the_spread() {
        let series = Series::new(vec![11.0, 900.0, 9.0, 10.0, 8.0]);
        assert_eq!((series.median, series.spread()), (10.0, 0.1));
        assert_eq!(Series::new(vec![1.0, 3.0]).median, 2.0);
        assert_eq!(Series::new(vec![4.0]).spread(), 0.0);
    }
}
