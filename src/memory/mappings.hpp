// Mappings of memory and of temporary files, on each operating system.
#pragma once

#include <cerrno>
#include <cstdio>
#include <string>

#include "support/system.hpp"

#if defined(_WIN32)
#include <windows.h>
#else
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace loglin {

// Both `map_` functions return zeros, or null. A file's space is claimed at once, since a disk that
// filled later would end the process with a signal.

#if defined(_WIN32)

inline void* map_handle(HANDLE file, std::size_t bytes) {
  const HANDLE mapping =
      CreateFileMappingW(file, nullptr, PAGE_READWRITE, bytes >> 32, bytes & 0xffffffff, nullptr);
  if (!mapping) return nullptr;
  void* memory = MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, bytes);
  return CloseHandle(mapping), memory;
}

inline void* map_memory(std::size_t bytes) { return map_handle(INVALID_HANDLE_VALUE, bytes); }

inline void* map_temporary_file(const std::string& folder, std::size_t bytes, int& error) {
  wchar_t wide[MAX_PATH], name[MAX_PATH];
  if (!MultiByteToWideChar(CP_UTF8, 0, folder.c_str(), -1, wide, MAX_PATH) ||
      !GetTempFileNameW(wide, L"ll", 0, name))
    return error = EACCES, nullptr;
  const HANDLE file = CreateFileW(name, GENERIC_READ | GENERIC_WRITE, 0, nullptr, OPEN_EXISTING,
                                  FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, nullptr);
  if (file == INVALID_HANDLE_VALUE) return DeleteFileW(name), error = EACCES, nullptr;
  void* memory = map_handle(file, bytes);
  if (!memory) error = ENOSPC;
  return CloseHandle(file), memory;
}

inline void unmap(void* memory, std::size_t) { UnmapViewOfFile(memory); }
inline void drop_pages(const char* from, std::size_t bytes) {
  VirtualUnlock(const_cast<char*>(from), bytes);
}
inline void around_fork(void (*)(), void (*)()) {}

#else

inline void* map_memory(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  return use_huge_pages(memory, bytes), memory;
}

// Returns 0 or an errno.
inline int claim_space(int file, std::size_t bytes) {
#if defined(__APPLE__)
  fstore_t store{F_ALLOCATEALL, F_PEOFPOSMODE, 0, static_cast<off_t>(bytes), 0};
  return fcntl(file, F_PREALLOCATE, &store) || ftruncate(file, bytes) ? errno : 0;
#else
  int error;
  while ((error = posix_fallocate(file, 0, bytes)) == EINTR) continue;
  return error;
#endif
}

// Left to its read-ahead, Linux caches a file in folios of up to 2 MB, and maps a whole one at a
// touch. A few scattered reads would then fill any budget. Pages that are asked for come singly.
inline void cache_in_small_pages([[maybe_unused]] int file, [[maybe_unused]] std::size_t bytes) {
#if defined(__linux__)
  constexpr std::size_t kStep = 1 << 17;  // Linux may ignore the rest of a larger request
  for (std::size_t at = 0; at < bytes; at += kStep)
    posix_fadvise(file, at, kStep, POSIX_FADV_WILLNEED);
#endif
}

inline void* map_temporary_file(const std::string& folder, std::size_t bytes, int& error) {
  std::string name = folder + "/loglin-XXXXXX";
  const int file = mkostemp(name.data(), O_CLOEXEC);
  if (file < 0) return error = errno, nullptr;
  unlink(name.c_str());
  void* memory = MAP_FAILED;
  if (const int refusal = claim_space(file, bytes)) {
    error = refusal;
  } else {
    cache_in_small_pages(file, bytes);
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  close(file);
  return memory == MAP_FAILED ? nullptr : memory;
}

inline void unmap(void* memory, std::size_t bytes) { munmap(memory, bytes); }

// For a mapping of a file, whose contents stay as they are.
inline void drop_pages(const char* from, std::size_t bytes) {
  const std::size_t before = reinterpret_cast<std::uintptr_t>(from) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(from - before), bytes + before, MADV_DONTNEED);
}

inline void around_fork(void (*before)(), void (*after)()) { pthread_atfork(before, after, after); }

#endif

// The resident bytes of all the files that the process has mapped, or -1 if that is not known.
inline std::int64_t resident_file_bytes() {
#if defined(__linux__)
  if (std::FILE* file = std::fopen("/proc/self/statm", "re")) {
    long long pages = 0;
    const bool found = std::fscanf(file, "%*s %*s %lld", &pages) == 1;
    std::fclose(file);
    if (found) return pages * sysconf(_SC_PAGESIZE);
  }
#endif
  return -1;
}

}  // namespace loglin
