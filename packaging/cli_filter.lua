-- Shows one line from sledger when somebody types sbatch: that the request is far above what the job has used, or
-- that the budget may not cover it. It changes no job, refuses none, and does not depend on Slurm's release.
--
-- Copy it beside slurm.conf, and set CliFilterPlugins=lua there. If you have a cli_filter.lua already, save this under
-- another name, and end yours with dofile(PATH). Then call sledger_note(options) in your slurm_cli_pre_submit.

local LONGEST_S = 0.15

local PASSED_ON = {
    "account", "array", "clusters", "cpus-per-gpu", "cpus-per-task", "gpus", "gpus-per-node", "gpus-per-task", "gres",
    "job-name", "mem", "mem-per-cpu", "mem-per-gpu", "nodes", "ntasks", "ntasks-per-node", "partition", "qos", "time",
}

-- Slurm also prints the options that were not given: as nothing, as 0, or as its number for "no value".
local function is_given(name, value)
    if value == nil or value == "" or value == "-2" or value == "4294967294" or value == "INVALID" then
        return false
    elseif name == "time" then
        return not value:find("^%d%d%d%d%d%d+%-")
    elseif name == "nodes" then
        return not value:find("%-0$")
    end
    return value ~= "0" or name == "mem" or name == "array" or name == "job-name"
end

local function quoted(word)
    return "'" .. word:gsub("'", "'\\''") .. "'"
end

-- An interactive shell gives the terminal to each command that is typed. A script or a workflow keeps it for itself.
local function was_typed()
    local file = assert(io.open("/proc/self/stat"))
    local stat = file:read("*a")
    file:close()
    local process, foreground = stat:match("^(%d+) .*%) %S+ %S+ %S+ %S+ %S+ (%S+)")
    return process == foreground
end

local function show_note(options)
    if options["type"] ~= "sbatch" or options["parsable"] == "set" or not was_typed() then
        return
    end
    local words = {}
    for _, name in ipairs(PASSED_ON) do
        if is_given(name, options[name]) then
            -- Slurm prints --mem=0 as "0?".
            words[#words + 1] = quoted("--" .. name .. "=" .. options[name]:gsub("^0%?$", "0"))
        end
    end
    if options["exclusive"] == "exclusive" then
        words[#words + 1] = "--exclusive"
    end
    local script = options["argv"][1]
    if script then
        words[#words + 1] = quoted(script)
    end
    local command = "test -t 2 && exec timeout --foreground --signal=KILL %s sledger advise --at-sbatch %s </dev/null 2>/dev/null"
    local answer = assert(io.popen(command:format(LONGEST_S, table.concat(words, " "))))
    local note = answer:read("*a")
    answer:close()
    io.stderr:write(note)
end

function sledger_note(options)
    pcall(show_note, options)
end

slurm_cli_setup_defaults = slurm_cli_setup_defaults or function() return slurm.SUCCESS end
slurm_cli_post_submit = slurm_cli_post_submit or function() return slurm.SUCCESS end
slurm_cli_pre_submit = slurm_cli_pre_submit or function(options, component)
    if component == 0 then
        sledger_note(options)
    end
    return slurm.SUCCESS
end
