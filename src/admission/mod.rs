//! The API server's own logic: does this rule, selector or condition accept this request?
