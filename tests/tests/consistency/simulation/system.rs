//! Takes the place of the C library's functions through which threads, time and chance reach a program, so that the
//! engine, tokio and the standard library are simulated as they ship. Any other thread gets the real functions.

use std::ffi::{c_char, c_int, c_long, c_uint, c_void};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::time::Duration;

use libc::{clockid_t, cpu_set_t, pid_t, pthread_attr_t, pthread_t, timespec};
use rand::RngCore;

use super::scheduler::{Member, simulated};

/// What the clocks show when a simulation begins: the time since the machine started, and since 1970.
const UPTIME: Duration = Duration::from_secs(1_000);
pub(super) const DATE: Duration = Duration::from_secs(1_800_000_000);

/// Defines functions whose bodies give `None` to have the real one called.
macro_rules! replace {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            // A lock here would call `syscall`.
            static REAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
            type Real = unsafe extern "C" fn($($kind),*) -> $result;
            // SAFETY: callers keep the contract of the real function, which has this signature. On Linux, whole numbers
            // are passed to a variadic function as to any other.
            unsafe {
                let own: Option<$result> = $body;
                own.unwrap_or_else(|| {
                    if REAL.load(Ordering::Relaxed).is_null() {
                        let name = concat!(stringify!($name), "\0").as_ptr().cast();
                        REAL.store(libc::dlsym(libc::RTLD_NEXT, name), Ordering::Relaxed);
                    }
                    std::mem::transmute::<*mut c_void, Real>(REAL.load(Ordering::Relaxed))($($argument),*)
                })
            }
        }
    )*};
}

type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

replace! {
    fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
        let call = |member: &Member| futex(member, a, b as c_int, c as u32, d as *const timespec);
        let result = if number == libc::SYS_futex { simulated(call) } else { None };
        result.map(|result| result.unwrap_or_else(|code| failure(code).into()))
    }

    fn pthread_create(id: *mut pthread_t, how: *const pthread_attr_t, routine: Routine, input: *mut c_void) -> c_int {
        simulated(|member| {
            let launch = Box::into_raw(Box::new(Launch { member: member.child(), routine, input }));
            pthread_create(id, how, begin, launch.cast())
        })
    }

    fn sched_yield() -> c_int {
        simulated(|member| member.wait(None, Some(Duration::ZERO))).map(|_| 0)
    }

    fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
        simulated(|member| {
            let now = member.now() + if clock == libc::CLOCK_REALTIME { DATE } else { UPTIME };
            time.write(timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() });
            0
        })
    }

    fn getrandom(bytes: *mut u8, length: usize, flags: c_uint) -> isize {
        simulated(|member| {
            if length > 0 {
                let kind = ((length as u64) << 32) | u64::from(flags);
                member.entropy(kind).fill_bytes(std::slice::from_raw_parts_mut(bytes, length));
            }
            length as isize
        })
    }

    fn sched_getaffinity(process: pid_t, bytes: usize, cores: *mut cpu_set_t) -> c_int {
        simulated(|member| {
            cores.cast::<u8>().write_bytes(0, bytes);
            (0..member.cores()).for_each(|core| libc::CPU_SET(core, &mut *cores));
            0
        })
    }

    // There are no real files, so the limits of the real machine's cores and memory are not seen either.
    fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
        simulated(|_| failure(libc::ENOENT))
    }
}

fn failure(code: c_int) -> c_int {
    // SAFETY: each thread has an error number of its own.
    unsafe { *libc::__errno_location() = code };
    -1
}

/// Every lock, condition and channel of Rust waits here.
///
/// # Safety
///
/// The arguments are those of the system call.
unsafe fn futex(
    member: &Member,
    word: usize,
    action: c_int,
    value: u32,
    time: *const timespec,
) -> Result<c_long, c_int> {
    let action = action & !libc::FUTEX_PRIVATE_FLAG;
    if action == libc::FUTEX_WAKE {
        return Ok(member.wake(word, value as usize) as c_long);
    }
    // SAFETY: a wait has a live word, and a time or null.
    let (found, time) = unsafe { ((*(word as *const AtomicU32)).load(Ordering::SeqCst), time.as_ref()) };
    let deadline = time.map(|time| Duration::new(time.tv_sec as u64, time.tv_nsec as u32));
    let deadline = match action {
        libc::FUTEX_WAIT => deadline.map(|time| time.saturating_add(member.now())),
        libc::FUTEX_WAIT_BITSET => deadline.map(|time| time.saturating_sub(UPTIME)),
        _ => panic!("the futex operation {action} is not simulated"),
    };
    if found != value {
        return Err(libc::EAGAIN);
    }
    if member.wait(Some(word), deadline) { Ok(0) } else { Err(libc::ETIMEDOUT) }
}

struct Launch {
    member: Member,
    routine: Routine,
    input: *mut c_void,
}

extern "C" fn begin(launch: *mut c_void) -> *mut c_void {
    // SAFETY: `pthread_create` leaked the box for this thread alone.
    let Launch { member, routine, input } = *unsafe { Box::from_raw(launch.cast::<Launch>()) };
    member.enter();
    routine(input)
}
