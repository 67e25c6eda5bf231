/* Wheels built with Rust import ProcessPrng from bcryptprimitives.dll, which Wine 8 lacks.
   This stands in for it inside the Wine prefix. It is never part of the exe. */
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T size) {
    return RtlGenRandom(buffer, (ULONG)size);
}
