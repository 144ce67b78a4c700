//! The bodies that pass through the proxy: a request's, whose start may be held for a question, and
//! a reply's, which may have to be scrubbed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use ravenclaws_policy::requests::RequestBody;

use super::secret::Scrubber;

/// How much of a request is read before a person is asked about it. The program waits with the rest.
const MAX_HELD_BYTES: usize = 4 << 20;

/// A request's body: what has been read of it, and then the rest.
pub(super) struct OutgoingBody {
    start: Bytes,
    /// This is `None` once the body has been read to its end.
    rest: Option<Incoming>,
}

impl OutgoingBody {
    pub fn new(body: Incoming) -> Self {
        Self {
            start: Bytes::new(),
            rest: (!body.is_end_stream()).then_some(body),
        }
    }

    /// Reads up to [`MAX_HELD_BYTES`].
    pub async fn read_start(&mut self) -> hyper::Result<()> {
        let mut start = Vec::from(std::mem::take(&mut self.start));
        while let Some(rest) = &mut self.rest
            && start.len() < MAX_HELD_BYTES
        {
            match rest.frame().await {
                Some(frame) => start.extend_from_slice(&frame?.into_data().unwrap_or_default()),
                None => self.rest = None,
            }
        }
        self.start = start.into();
        Ok(())
    }

    /// What has been read, cut so that it does not depend on how the bytes arrived.
    pub fn start(&self) -> &[u8] {
        &self.start[..self.start.len().min(MAX_HELD_BYTES)]
    }

    pub fn for_policy(&self) -> RequestBody<'_> {
        match &self.rest {
            Some(_) => RequestBody::Unknown,
            None if self.start.is_empty() => RequestBody::Empty,
            None => RequestBody::Whole(&self.start),
        }
    }

    /// A copy to send again, if all of the body has been read.
    pub fn try_clone(&self) -> Option<Self> {
        self.rest.is_none().then(|| Self {
            start: self.start.clone(),
            rest: None,
        })
    }
}

impl Body for OutgoingBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if !self.start.is_empty() {
            let start = std::mem::take(&mut self.start);
            return Poll::Ready(Some(Ok(Frame::data(start))));
        }
        match &mut self.rest {
            Some(rest) => Pin::new(rest).poll_frame(context),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match &self.rest {
            Some(_) => SizeHint::default(),
            None => SizeHint::with_exact(self.start.len() as u64),
        }
    }
}

/// A reply's body, with each secret replaced as it streams past.
pub(super) struct ScrubbedBody {
    /// This is `None` once the body has ended.
    body: Option<reqwest::Body>,
    scrubber: Scrubber,
}

impl ScrubbedBody {
    pub fn new(body: reqwest::Body, scrubber: Scrubber) -> Self {
        Self {
            body: Some(body),
            scrubber,
        }
    }
}

impl Body for ScrubbedBody {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Some(body) = &mut self.body else {
            return Poll::Ready(None);
        };

        let scrubbed = match ready!(Pin::new(body).poll_frame(context)) {
            Some(Ok(frame)) => {
                // A frame of trailers has no data, so trailers are dropped.
                let data = frame.into_data().unwrap_or_default();
                self.scrubber.scrub_chunk(&data)
            }
            Some(Err(error)) => return Poll::Ready(Some(Err(error))),
            None => {
                self.body = None;
                self.scrubber.finish()
            }
        };
        Poll::Ready(Some(Ok(Frame::data(scrubbed.into()))))
    }
}
