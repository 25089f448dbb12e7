/* libclang-probe LIBRARY FILE [CLANG_ARGUMENT]...: loads libclang and parses a file, as bindgen will.
 * It declares what it calls, since libclang's API headers need not be installed. */

#include <dlfcn.h>
#include <stdio.h>

enum { DIAGNOSTIC_ERROR = 3 };

static void *library;

static void *function(const char *name) { return dlsym(library, name); }

int main(int count, const char **arguments) {
    if (count < 3)
        return 2;
    library = dlopen(arguments[1], RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    void *(*create_index)(int, int) = function("clang_createIndex");
    void *(*parse)(void *, const char *, const char **, int, void *, unsigned, unsigned) =
        function("clang_parseTranslationUnit");
    unsigned (*count_diagnostics)(void *) = function("clang_getNumDiagnostics");
    void *(*diagnostic)(void *, unsigned) = function("clang_getDiagnostic");
    int (*severity)(void *) = function("clang_getDiagnosticSeverity");
    if (!create_index || !parse || !count_diagnostics || !diagnostic || !severity) {
        fprintf(stderr, "%s is not libclang\n", arguments[1]);
        return 1;
    }
    /* This index prints its diagnostics. */
    void *unit = parse(create_index(0, 1), arguments[2], arguments + 3, count - 3, NULL, 0, 0);
    for (unsigned index = 0; unit && index < count_diagnostics(unit); index++)
        if (severity(diagnostic(unit, index)) >= DIAGNOSTIC_ERROR)
            return 1;
    return !unit;
}
