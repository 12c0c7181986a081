//! The calls that change nothing, such as `stat`, but can still be made to fail.

use nix::errno::Errno;

use super::Call;
use super::limits::MOST_EVENTS;
use crate::disk::{Ino, Inquiry, InquiryKind, Op};
use crate::fault::Decision;

impl Call<'_> {
    pub(super) fn inquire(&mut self, kind: InquiryKind, ino: Ino) -> Result<(), Errno> {
        if self.state.manual.is_some() {
            return self.strike_inquiry(kind, ino);
        }
        let (actor, state) = (self.actor, &mut *self.state);
        let inquiry = Inquiry { kind, actor, ino, after: state.trace.events.len() };
        // A process that polls asks without end, and its later questions are like the first.
        if state.recording && state.trace.inquiries.len() < MOST_EVENTS {
            state.trace.inquiries.push(inquiry);
        }
        let request = self.request(ino, kind.into(), 1, 0);
        let decision = self.state.injector.decide(&request);
        self.state.injector.done(&request, 1);
        match decision {
            Decision::Fail(errno) => Err(self.fail(Op::Inquire { ino, kind }, errno)),
            _ => Ok(()),
        }
    }
}
