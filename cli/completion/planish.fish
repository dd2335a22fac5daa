# fish completion for planish, which itself says what may come next.

function __planish_complete
    set -l words (commandline --current-process --cut-at-cursor --tokenize)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l start ""
    if string match --quiet -- '--*=*' "$typed"
        set -l parts (string split --max 1 -- = $typed)
        set --append words $parts[1]
        set start $parts[1]=
        set typed $parts[2]
    end
    set -l program (string replace --regex -- '^~/' $HOME/ $words[1])
    command --query $program; or return
    for line in (command $program __complete $words[2..] "$typed" 2>/dev/null)
        switch $line
            case files
                string join \n -- $start(__fish_complete_path "$typed")
            case folders
                string join \n -- $start(__fish_complete_directories "$typed")
            case '*'
                string join \n -- $start$line
        end
    end
end

complete --command planish --no-files --arguments '(__planish_complete)'
