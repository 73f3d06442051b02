//! Encodes replies in either version of the protocol.

/// The version of the protocol that a connection has chosen with HELLO.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    pub fn version(self) -> u64 {
        match self {
            Self::Resp2 => 2,
            Self::Resp3 => 3,
        }
    }

    /// The first byte of a push, which is all that differs in a message between the versions.
    #[inline]
    pub fn push_marker(self) -> u8 {
        match self {
            Self::Resp2 => b'*',
            Self::Resp3 => b'>',
        }
    }
}

/// Appends values to a buffer. An aggregate is its header, followed by its elements.
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    protocol: Protocol,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, protocol: Protocol) -> Self {
        Self { out, protocol }
    }

    pub fn status(&mut self, text: &str) -> &mut Self {
        self.out.push(b'+');
        self.line(text.as_bytes())
    }

    /// Line breaks become spaces, so that quoted input cannot forge a reply.
    pub fn error(&mut self, text: &[u8]) -> &mut Self {
        self.out.push(b'-');
        self.out.extend(text.iter().map(|&byte| match byte {
            b'\r' | b'\n' => b' ',
            other => other,
        }));
        self.line(b"")
    }

    #[inline]
    pub fn integer(&mut self, value: u64) -> &mut Self {
        self.header(b':', value)
    }

    pub fn bulk(&mut self, contents: impl AsRef<[u8]>) -> &mut Self {
        let contents = contents.as_ref();
        self.header(b'$', contents.len() as u64).line(contents)
    }

    /// Free text, which RESP3 clients print as it is.
    pub fn verbatim(&mut self, text: &str) -> &mut Self {
        self.verbatim_joined([text].into_iter())
    }

    /// Like [`verbatim`](Self::verbatim), for a text in pieces.
    pub fn verbatim_joined<'t>(
        &mut self,
        pieces: impl Iterator<Item = &'t str> + Clone,
    ) -> &mut Self {
        let bytes: usize = pieces.clone().map(str::len).sum();
        match self.protocol {
            Protocol::Resp2 => self.header(b'$', bytes as u64),
            Protocol::Resp3 => self.header(b'=', bytes as u64 + 4).encoded(b"txt:"),
        };
        self.reserve(bytes + 2);
        pieces.for_each(|piece| _ = self.encoded(piece.as_bytes()));
        self.line(b"")
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.out.reserve(bytes);
    }

    /// Values that have been encoded already.
    #[inline(always)]
    pub fn encoded(&mut self, values: &[u8]) -> &mut Self {
        self.out.extend_from_slice(values);
        self
    }

    pub fn signed(&mut self, value: i64) -> &mut Self {
        self.encoded(b":")
            .line(itoa::Buffer::new().format(value).as_bytes())
    }

    /// To three decimal places.
    pub fn double(&mut self, value: f64) -> &mut Self {
        let text = format!("{value:.3}");
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.encoded(b",").line(text.as_bytes()),
        }
    }

    pub fn set(&mut self, elements: usize) -> &mut Self {
        match self.protocol {
            Protocol::Resp2 => self.array(elements),
            Protocol::Resp3 => self.header(b'~', elements as u64),
        }
    }

    pub fn null(&mut self) -> &mut Self {
        self.line(match self.protocol {
            Protocol::Resp2 => b"$-1",
            Protocol::Resp3 => b"_",
        })
    }

    pub fn array(&mut self, elements: usize) -> &mut Self {
        self.header(b'*', elements as u64)
    }

    pub fn push(&mut self, elements: usize) -> &mut Self {
        self.header(self.protocol.push_marker(), elements as u64)
    }

    pub fn map(&mut self, pairs: usize) -> &mut Self {
        match self.protocol {
            Protocol::Resp2 => self.array(pairs * 2),
            Protocol::Resp3 => self.header(b'%', pairs as u64),
        }
    }

    #[inline(always)]
    fn header(&mut self, marker: u8, number: u64) -> &mut Self {
        let digit = |value: u64| b'0' + (value % 10) as u8;
        match number {
            0..10 => self.encoded(&[marker, digit(number), b'\r', b'\n']),
            10..100 => self.encoded(&[marker, digit(number / 10), digit(number), b'\r', b'\n']),
            _ => self.long_header(marker, number),
        }
    }

    fn long_header(&mut self, marker: u8, number: u64) -> &mut Self {
        self.out.push(marker);
        self.line(itoa::Buffer::new().format(number).as_bytes())
    }

    #[inline]
    fn line(&mut self, text: &[u8]) -> &mut Self {
        self.out.extend_from_slice(text);
        self.out.extend_from_slice(b"\r\n");
        self
    }
}
