//! Runs code in a child process, so that a crash or a hang is a failure that can be reported and shrunk.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

const HANG_SECONDS: u32 = 120;

/// The text that `work` returns, or what went wrong: its error, its panic or the signal that ended it.
pub fn isolated(work: impl FnOnce() -> Result<String, String>) -> Result<String, String> {
    let (mut reader, mut writer) = std::io::pipe().expect("a pipe can be made");
    // SAFETY: this test has its binary to itself, so no other thread holds a lock that the child needs.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "fork: {}", std::io::Error::last_os_error());
    if child == 0 {
        let on_panic = writer.try_clone().expect("a pipe can be shared");
        std::panic::set_hook(Box::new(move |panic| {
            write!(&on_panic, "{panic}").ok();
            exit(1)
        }));
        // SAFETY: this only sets a timer.
        unsafe { libc::alarm(HANG_SECONDS) };
        let result = work();
        let (Ok(text) | Err(text)) = &result;
        writer.write_all(text.as_bytes()).expect("the parent is reading");
        exit(result.is_err().into());
    }
    drop(writer);
    let (mut text, mut status) = (String::new(), 0);
    reader.read_to_string(&mut text).expect("the child writes text");
    // SAFETY: `child` is a child of this process, and `status` is writable.
    unsafe { libc::waitpid(child, &mut status, 0) };
    match ExitStatus::from_raw(status) {
        status if status.success() => Ok(text),
        status if status.signal().is_some() => Err(format!("the process died of {status}")),
        _ => Err(text),
    }
}

fn exit(status: i32) -> ! {
    // SAFETY: the child ends without running the exit handlers that it inherited.
    unsafe { libc::_exit(status) }
}
