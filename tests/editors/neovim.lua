-- Neovim with CodeCompanion, set up as docs/editors.md says and used as a person would.
-- The arguments are steps: `type TEXT`, `see TEXT`, `press KEYS` and `resume`.
vim.opt.runtimepath:append(vim.split(vim.env.PLUGINS, ":"))
vim.cmd.runtime("plugin/codecompanion.lua")
require("codecompanion").setup({
  adapters = {
    acp = {
      codex = function()
        return require("codecompanion.adapters").extend("codex", {
          commands = { default = vim.json.decode(vim.env.COMMAND) },
          defaults = { auth_method = "key" },
        })
      end,
    },
  },
  interactions = { chat = { adapter = "codex" } },
})
vim.cmd.CodeCompanionChat()
local chat = require("codecompanion").last_chat()

local function shown()
  return table.concat(vim.api.nvim_buf_get_lines(chat.bufnr, 0, -1, false), "\n")
end

local function wait(what, condition)
  assert(vim.wait(30000, condition, 10), "no " .. what .. " in:\n" .. shown())
end

local steps = {}

function steps.press(keys)
  vim.api.nvim_feedkeys(vim.keycode(keys), "x", false)
end

function steps.type(text)
  wait("prompt", function()
    return vim.bo[chat.bufnr].modifiable and not chat.current_request
  end)
  vim.api.nvim_buf_set_lines(chat.bufnr, -1, -1, false, { text })
  steps.press("<CR>")
end

function steps.see(text)
  wait(text, function()
    return shown():find(text, 1, true) ~= nil
  end)
end

function steps.resume()
  vim.ui.select = function(choices, _, choose)
    choose(choices[#choices], #choices)
  end
  local resume = require("codecompanion.interactions.chat.slash_commands.builtin.resume")
  resume.new({ Chat = chat, config = {} }):execute()
end

wait("session", function()
  return chat.acp_connection ~= nil and chat.acp_connection.session_id ~= nil
end)
for _, step in ipairs(arg) do
  local name, text = step:match("^(%S+) ?(.*)$")
  steps[name](text)
end
io.write(shown())
