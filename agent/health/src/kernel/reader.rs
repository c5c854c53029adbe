//! Reads records from `/dev/kmsg`, or from a file of such records. An overrun loses records, which
//! are counted, and nothing else: reading goes on.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read},
    mem,
    time::Duration,
};

/// The kernel refuses a read that is too small for the next record; none is larger than this.
const MAX_RECORD: usize = 8192;

#[derive(Debug, PartialEq)]
pub(super) struct Record {
    pub sequence: u64,
    /// How many records just before this one were overwritten unread.
    pub lost: u64,
    pub since_boot: Duration,
    pub text: String,
}

pub(super) struct Reader<R> {
    source: BufReader<R>,
    line: Vec<u8>,
    expected: Option<u64>,
}

impl<R: Read> Reader<R> {
    pub(super) fn new(source: R) -> Self {
        Self {
            source: BufReader::with_capacity(MAX_RECORD, source),
            line: Vec::new(),
            expected: None,
        }
    }

    /// Reads at most `lines` lines. Returns whether it has caught up.
    pub(super) fn read(&mut self, lines: usize, mut each: impl FnMut(Record)) -> io::Result<bool> {
        for _ in 0..lines {
            match self.source.by_ref().take(MAX_RECORD as u64).read_until(b'\n', &mut self.line) {
                Ok(_) if self.line.ends_with(b"\n") || self.line.len() >= MAX_RECORD => {}
                Ok(_) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(true),
                // The kernel has moved on to the oldest record that it still has.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
                Err(error) => return Err(error),
            }
            if let Some(record) = parse(&String::from_utf8_lossy(&mem::take(&mut self.line))) {
                let lost =
                    self.expected.map_or(0, |expected| record.sequence.saturating_sub(expected));
                self.expected = record.sequence.checked_add(1);
                each(Record { lost, ..record });
            }
        }
        Ok(false)
    }
}

/// `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT`. The indented lines after a record are not one.
fn parse(line: &str) -> Option<Record> {
    let (header, text) = line.split_once(';')?;
    let mut numbers = header.split(',').map(|field| field.parse::<u64>().ok());
    let (_priority, sequence, micros) = (numbers.next()??, numbers.next()??, numbers.next()??);
    Some(Record {
        sequence,
        lost: 0,
        since_boot: Duration::from_micros(micros),
        text: text.trim_end().to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Like the device: one record or one error for each read.
    struct Device(VecDeque<Result<&'static str, ErrorKind>>);

    impl Read for Device {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.pop_front().unwrap_or(Err(ErrorKind::WouldBlock))?.as_bytes().read(buffer)
        }
    }

    #[test]
    fn an_overrun_is_counted_and_reading_goes_on() {
        let mut reader = Reader::new(Device(VecDeque::from([
            Ok("6,40,1000,-;first\n SUBSYSTEM=pci\n DEVICE=+pci:0000:00:01.0\n"),
            Err(ErrorKind::BrokenPipe),
            Ok("2,100041,2000,-,caller=T1;second; and more\n"),
        ])));
        let mut records = Vec::new();
        assert!(reader.read(100, |record| records.push((record.lost, record.text))).unwrap());
        assert_eq!(records, [(0, "first".to_owned()), (100_000, "second; and more".to_owned())]);
    }

    #[test]
    fn a_record_that_is_half_written_waits_for_its_end() {
        let mut reader =
            Reader::new(Device(VecDeque::from([Ok("6,1,1,-;ha"), Ok(""), Ok("lf\n")])));
        let mut texts = Vec::new();
        for expected in [0, 1] {
            reader.read(100, |record| texts.push(record.text)).unwrap();
            assert_eq!(texts.len(), expected);
        }
        assert_eq!(texts, ["half"]);
    }
}
