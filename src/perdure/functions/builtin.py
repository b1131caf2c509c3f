"""The names of the built-in functions, which can be listed without importing them."""

TOOLS = frozendict(
    {
        "file": {
            "listing": "describe_available_files list_directory search_in_files",
            "text_files": "load_file read_text_file_snippet read_file_segment save_file "
            "apply_text_edits",
            "paths": "create_folder delete_path rename_path move_path copy_path",
        },
        "code_executor": {"code": "execute_code"},
        "uv_related": {"code": "install_python_packages init_python_env uv_run"},
        "web": {"web": "web_search read_webpage_content"},
        "user": {"user_and_time": "call_user"},
        "utils": {"user_and_time": "wait get_current_time"},
        "video": {"video": "render_manim concat_videos"},
        "deep_research": {
            "search_results": "search_save_result search_load_all search_load_by_url "
            "search_high_light_key",
            "report": "report_read report_outline report_read_chapter report_create_chapter "
            "report_rewrite_chapter report_continue_chapter report_reorder_chapters "
            "report_del_chapter",
            "pdf": "report_export_pdf",
        },
    }
)
"""Space-separated names, by the module that graphs name, then by the implementing module."""
PROCESSORS = frozendict(transformers={"save_and_run": "code_save_and_run"})

REQUIRED_EXTRAS = frozendict(report_export_pdf="pdf")
"""The package extra that a function requires, by function name."""
